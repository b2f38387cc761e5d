"""A policy leaves a loop that pays nothing, wherever it is played, and stays in one that is the best it can do."""

from functools import partial

import numpy as np
import pytest

import rainbow
from rainbow.agent.loops import LoopBreaker, Loops
from rainbow.replay import windows
from rainbow.training.loop_finding import _repeats
from tests.envs.awkward import Ledge, Locks
from tests.envs.brought import AUTO
from tests.envs.cases import train


def slow_repeats(keys, steps):
    found = [[0, 0, -np.inf, 0] for _ in range(2)]
    for now, env in np.ndindex(len(keys) - 1, keys.shape[1]):
        key, step = keys[:, env], steps[:, env]
        for then in range(now - 1, -1, -1):
            if step["ending"][then] != windows.GOES_ON:
                break
            if (key[then], step["action"][then]) == (key[now], step["action"][now]):
                is_same = (key[then + 1], step["reward"][then]) == (key[now + 1], step["reward"][now])
                for row in found if then == now - 1 else found[:1]:
                    row[0] += 1
                    row[1] += step["ending"][now] == windows.GOES_ON and not is_same
                    row[2] = max(row[2], step["reward"][then:now].mean())
                    row[3] += step["ending"][now] == windows.ENDS_RETURN
                break
    return found


@pytest.mark.parametrize("seed", range(3))
def test_the_repeats_are_those_found_one_by_one(seed):
    generator, steps = np.random.default_rng(seed), np.zeros((60, 3), windows.TRANSITION)
    keys = generator.integers(3, size=steps.shape).astype(np.uint64)
    steps["action"], steps["reward"] = generator.integers(2, size=(2, *steps.shape))
    steps["ending"] = generator.choice(3, steps.shape, p=[0.9, 0.05, 0.05])
    assert _repeats(keys, steps) == pytest.approx(np.array(slow_repeats(keys, steps)))


def test_the_actions_take_turns_from_the_best_until_it_gives_up():
    breaker, q_values = LoopBreaker(Loops(0.0, False, [])), np.array([1, -np.inf, 3, -1, 2])
    assert [breaker.choose(np.zeros(1), q_values) for _ in range(15)] == [2, 4, 0] * 4 + [2] * 3
    assert breaker.choose(np.ones(1), q_values) == 2


@pytest.mark.slow
@pytest.mark.parametrize("tick", [0, 1], ids=["plain", "with a clock"])
def test_evaluation_and_the_player_get_past_moves_that_change_nothing(tmp_path, tick):
    result = train(tmp_path, partial(Locks, tick), AUTO, steps=1500, max_episode_frames=200)
    assert result.evaluation["scores"] == [8] * 100 and result.evaluation["frames_played"] <= 100 * 8 * 3
    player, env = rainbow.load_policy(tmp_path).player(), Locks(tick)
    for seed in range(5):
        (seen, _), ended = env.reset(seed=seed), False
        player.reset()
        for _ in range(8 * 3):
            if not ended:
                seen, _, ended, _, _ = env.step(player.act(seen))
        assert ended


@pytest.mark.slow
@pytest.mark.parametrize(("wage", "fall"), [(1.0, 0.0), (0.0, -1.0)])
def test_a_policy_that_is_right_to_stay_does_so(tmp_path, wage, fall):
    result = train(tmp_path, partial(Ledge, wage, fall), AUTO, eval_episodes=5)
    assert result.policy.header.loops and result.evaluation["scores"] == [30 * wage] * 5


@pytest.mark.slow
@pytest.mark.parametrize("env", ["FrozenLake-v1", "CartPole-v1"])
def test_a_task_where_a_repeat_may_turn_out_otherwise_is_played_greedily(tmp_path, env):
    assert train(tmp_path, env, AUTO, steps=1500, eval_episodes=0).policy.header.loops is None
