"""`policy.player()`, and evaluating a loaded policy or a hand-written rule."""

from functools import partial
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rainbow
from rainbow.agent.policy import Policy
from rainbow.envs.atari import AtariEnv
from rainbow.envs.screens import to_grey
from rainbow.envs.stored_spaces import read_spaces, store_spaces
from tests.envs.brought import Legal, Match, Recall
from tests.envs.cases import BRIEF, train
from tests.envs.test_reading import sampled
from tests.parts import flat_torso

PICTURE = spaces.Box(0, 255, (40, 50, 3), np.uint8)
CODES = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[1, 5])])
NESTED = spaces.Dict(camera=PICTURE, rest=spaces.Dict(code=spaces.Discrete(4), words=spaces.Text(5)))
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))  # its version follows Gymnasium's


@pytest.fixture
def chosen_on(monkeypatch):
    """Every stack that a policy chooses an action on."""
    stacks, choose = [], Policy.choose
    monkeypatch.setattr(Policy, "choose", lambda *each: stacks.append(each[1].tobytes()) or choose(*each))
    return stacks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (partial(gymnasium.make, "CartPole-v1"), {"history": 3}),
        (partial(gymnasium.make, TAXI, max_episode_steps=9), {}),
        (partial(gymnasium.make, "minigrid:MiniGrid-LavaGapS5-v0", max_steps=9), {}),
        (partial(Match, CODES), {}),
        (sampled(NESTED), {"image_size": 36, "max_episode_frames": 3}),
        (sampled(NESTED), {"image_size": 36, "max_episode_frames": 3, "memory": "gru", "history": 2}),
        (Recall, {"memory": "gru", "history": 2}),
    ],
)
def test_a_player_sees_what_an_evaluation_sees(tmp_path, chosen_on, make, settings):
    given = []

    class Recording(gymnasium.Wrapper):
        def reset(self, **keywords):
            observation, info = self.env.reset(**keywords)
            given.append(("reset", observation, info, None))
            return observation, info

        def step(self, action):
            observation, reward, *ends, info = self.env.step(action)
            given.append((action, observation, info, reward))
            return observation, reward, *ends, info

    policy = train(tmp_path, make, BRIEF, **settings).policy
    policy.run = None  # whose environment had no recorder
    chosen_on.clear()
    rainbow.evaluate(policy, env=lambda: Recording(make()), episodes=1, epsilon=0, baselines=False)
    wanted, player = chosen_on.copy(), policy.player()
    episode = given[-len(wanted) - 2 : -1]  # the pool ends with a reset of its own
    for _ in range(2):
        chosen_on.clear()
        player.reset()
        actions = [player.act(*step[1:]) for step in episode[:-1]]
        assert chosen_on == wanted and repr(actions) == repr([step[0] for step in episode[1:]])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rgb", "grayscale"])
def test_single_raw_screens_become_the_frames_of_training(chosen_on, kind):
    player = rainbow.load_policy("space_invaders").player()
    ours = AtariEnv("space_invaders", noop_max_frames=1, render_mode="rgb_array")
    raw = ale_py.AtariEnv("space_invaders", frameskip=1, repeat_action_probability=0, obs_type=kind)
    raw.reset(seed=0)
    frames = [ours.reset(seed=0)[0]]
    raw.ale.restoreState(ours._ale.cloneState(include_rng=True))
    screen, info = ours.render(), {"episode_frame_number": raw.ale.getEpisodeFrameNumber()}
    for _ in range(150):
        held = []
        for _ in range(4):
            held.append(player.act(screen, info))
            screen, *_, info = raw.step(held[-1])
        assert len(set(held)) == 1
        frames.append(ours.step(held[0])[0])
    assert len(chosen_on) == 150 and chosen_on[3:] == [np.stack(frames[i : i + 4]).tobytes() for i in range(147)]


@pytest.mark.slow
@pytest.mark.parametrize("game", ["pong", "ms_pacman", "riverraid", "qbert"])
def test_colours_become_the_greys_of_the_emulator(game):
    env = AtariEnv(game)
    env.reset(seed=0)
    for _ in range(60):
        env.step(1)
        assert np.array_equal(to_grey(env._ale.getScreenRGB()), env._ale.getScreenGrayscale())


def test_without_info_each_screen_or_frame_is_a_step(chosen_on):
    player = rainbow.load_policy("pong").player()
    for shape in ((210, 160, 3), (210, 160), (84, 84)):
        assert player.act(np.zeros(shape, np.uint8)) in range(6)
    assert len(chosen_on) == 3
    with pytest.raises(rainbow.BadInput, match=r"shape \(4, 84, 84\)"):
        player.act(np.zeros((4, 84, 84), np.uint8))


@pytest.mark.slow
def test_a_player_says_what_it_lacks(tmp_path):
    masked = train(tmp_path / "masked", Legal, all_masks=True).policy.player()
    assert [masked.act(np.float32([0]), {"action_mask": np.arange(3) == only}) for only in range(3)] == [0, 1, 2]
    with pytest.warns(UserWarning, match="trained with masks"):
        masked.act(np.float32([0]))
    remembering = train(tmp_path / "memory", Recall, memory="gru").policy.player()
    remembering.act(np.float32([0]))
    with pytest.raises(rainbow.BadInput, match="no reward"):
        remembering.act(np.float32([0]))


def test_an_older_file_has_a_player_too():
    (file, *_) = sorted(Path(__file__).parents[1].glob("formats/v1/sweep/*/*/policy.safetensors"))
    policy = rainbow.load_policy(file)
    observations = np.random.default_rng(0).normal(0, 3, size=(20, 4)).astype(np.float32)
    assert not policy.header.spaces
    assert list(map(policy.player().act, observations)) == policy.act(observations[:, None]).tolist()
    with pytest.raises(rainbow.BadInput, match="older policy file"):
        policy.player().act((1, 2))


def test_stored_spaces_come_back():
    assert read_spaces(store_spaces(Match(CODES))) == (CODES, CODES)


def test_a_file_a_loaded_policy_and_a_function_are_scored_alike():
    policy, options = rainbow.load_policy("cartpole"), {"episodes": 5, "epsilon": 0.7, "seed": 4}
    by_name = rainbow.evaluate("cartpole", **options)
    assert rainbow.evaluate(policy, **options) == by_name and len(set(by_name["scores"])) > 2
    assert rainbow.evaluate(policy.player().act, env="CartPole-v1", **options) == by_name | {"step": 0}


def test_a_rule_gives_the_environments_own_actions():
    assert rainbow.evaluate(lambda seen: seen, env=partial(Match, CODES), baselines=False)["mean"] == 1
    balanced = rainbow.evaluate(lambda seen: seen[2] + seen[3] > 0, env="CartPole-v1", frames=600)
    assert balanced["beats_baselines"] and balanced["frames_played"] == sum(balanced["scores"]) >= 600


@pytest.mark.parametrize(
    ("given", "keywords", "cause"),
    [
        (lambda seen: 2, {"env": "CartPole-v1"}, r"gave 2, which is not in Discrete\(2\)"),
        (lambda seen: None, {"env": "CartPole-v1"}, "gave None"),
        (lambda seen: 0, {}, "needs an environment"),
        (lambda seen: 0, {"env": "CartPole-v1", "save": "mine"}, "save cannot act on a function"),
        (3, {}, "a function, not 3"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(given, keywords, cause):
    with pytest.raises(rainbow.BadInput, match=cause):
        rainbow.evaluate(given, **keywords)


@pytest.mark.slow
def test_a_result_has_its_policy_and_history(tmp_path):
    result = train(tmp_path, "CartPole-v1", torso=flat_torso, log_every=8)
    assert [line["step"] for line in result.history] == [8, 16, 24] and result.evaluations == [result.evaluation]
    assert rainbow.evaluate(result.policy) == rainbow.evaluate(tmp_path, torso=flat_torso)
