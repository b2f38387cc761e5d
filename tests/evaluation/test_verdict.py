import json
import re

import gymnasium
import numpy as np
import pytest
from scipy import stats

import rainbow
from rainbow.envs import inspection
from rainbow.evaluation.verdict import CAVEAT, judge
from rainbow.runs.folder import RunFolder
from tests.envs.vectors import Steps, copies_of
from tests.runs import VECTORS, flags

RULE = f"{__name__}:follow_the_pole"


def follow_the_pole(observation):
    return int(observation[2] > 0)


def judged(ours, theirs):
    return judge("A", list(ours), "B", {"scores": list(theirs), "mean": np.mean(theirs)})


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_is_that_of_a_paired_test(seed):
    generator = np.random.default_rng(seed)
    theirs = generator.normal(0, 100, 12)
    ours = theirs + generator.normal(1, 2, 12)
    against, (low, high) = judged(ours, theirs), stats.ttest_rel(ours, theirs).confidence_interval()
    assert against["difference"] == pytest.approx({"value": (ours - theirs).mean(), "low": low, "high": high})
    assert against["share_won"] == (ours > theirs).mean()


@pytest.mark.parametrize(
    ("ours", "says"),
    [
        ([11, 22, 31.5], "A scores 1.5 more an episode than B."),
        ([9, 18, 28.5], "A scores 1.5 less an episode than B."),
        ([10, 20, 30], "A and B score the same on all 3 episodes."),
        ([12, 19, 31], "These 3 episodes show no clear difference"),
        ([99], "One episode cannot tell"),
    ],
)
def test_the_verdict_is_one_plain_sentence(ours, says):
    assert judged(ours, [10, 20, 30][: len(ours)])["verdict"].replace("1.50", "1.5").startswith(says)


def test_a_policy_is_judged_against_a_rule_on_the_episodes_that_each_plays_alone(command):
    both = json.loads(command("evaluate", "cartpole", "--against", RULE, "--episodes", 4, "--json"))
    alone = json.loads(command("evaluate", RULE, "--env", "CartPole-v1", "--episodes", 4, "--json"))
    assert both["against"]["scores"] == alone["scores"] and both["against"]["share_won"] == 1
    said = command("evaluate", RULE, "--against", "cartpole", "--episodes", 4)
    assert "less an episode than cartpole" in said and "won 0%" in said and CAVEAT in said


@pytest.mark.parametrize("make", [Steps, copies_of(Steps)], ids=["scalar", "vector"])
def test_both_get_the_same_episodes(make):
    result = rainbow.evaluate(lambda _: 1, against=lambda _: 2, env=make, baselines=False)
    assert result["scores"] == result["against"]["scores"] and len(result["scores"]) == 30 and result["std"] > 0


def test_a_run_is_judged_against_another_and_on_atari(tiny_run):
    result = rainbow.evaluate(tiny_run, against=tiny_run / "policy.safetensors", episodes=2, baselines=False, threads=1)
    assert result["against"]["share_tied"] == 1


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (f"cartpole --against {RULE} --frames 100", "--episodes"),
        ("cartpole --against no_such_module:rule", "no_such_module"),
        (f"{RULE} --against {RULE}", "--env"),
        ("cartpole --against pong", "pong plays pong, so it cannot be judged on CartPole-v1"),
        ("pong --against cartpole", "cartpole plays CartPole-v1, so it cannot be judged on pong"),
        ("pong --against space_invaders", "cannot be judged on pong"),
        ("cartpole --against lunar_lander", "4 actions; CartPole-v1 has"),
    ],
)
def test_what_cannot_be_judged_is_refused(refusal, words, says):
    assert says in refusal("evaluate", *words.split())


class Counting(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        Counting.steps += 1
        return self.env.step(action)


@pytest.fixture
def counted(monkeypatch):
    monkeypatch.setattr(Counting, "steps", 0)
    return ["--wrappers", f"{__name__}:Counting"]


def test_every_step_of_the_simulator_is_counted(tmp_path, command, counted):
    said = command("train", *flags(VECTORS), *counted, "--run-dir", tmp_path)
    assert f"took {Counting.steps:,} steps in all: 200 to train" in said and re.search(r"simulator +about", said)
    Counting.steps = 0
    played = json.loads(command("evaluate", tmp_path, *counted, "--threads", 1, "--json"))
    assert played["simulator_steps"] == Counting.steps > played["frames_played"]


def test_the_steps_of_workers_are_counted_too(tmp_path):
    counts = []
    for workers in (0, 1):
        rainbow.train(**VECTORS, num_envs=2, workers=workers, run_dir=tmp_path / str(workers), quiet=True)
        counts.append(RunFolder(tmp_path / str(workers)).read_record()["simulator_steps"])
    assert counts[0] == counts[1]


def test_a_slow_simulator_is_spared(tmp_path, monkeypatch, command, counted):
    monkeypatch.setattr(inspection, "_SLOW_STEP_SECONDS", 0)
    settings = {"env": "MountainCar-v0", "steps": 4000, "hidden_units": 8, "threads": 1}
    command("train", *flags(settings), *counted, "--run-dir", tmp_path)
    assert Counting.steps < 1.5 * 4000
    Counting.steps = 0
    command("evaluate", tmp_path, *counted, "--threads", 1)
    assert Counting.steps < 2 * 10 * 200
