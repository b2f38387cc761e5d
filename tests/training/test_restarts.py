"""Episodes that outgrow the replay are cut in one environment of eight, so that it always holds a beginning."""

import pytest

import rainbow
from rainbow.replay import ReplayMemory
from tests.runs import VECTORS, outcome
from tests.training.test_resume import stop_at

# Episodes of 7 steps, each with a score of 7.
WALKS = VECTORS | {"env": "tests.envs.tasks:Walk-v0", "n_step": 1, "num_envs": 9, "steps": 9 * 28, "eval_episodes": 1}


@pytest.fixture
def cut_at(monkeypatch):
    """For each environment whose episodes were cut: the steps at which they were."""
    found, add = {}, ReplayMemory.add

    def noting_cuts(memory, frames, actions, rewards, terminated, truncated, final_frames, *others):
        for env in truncated.nonzero()[0].tolist():
            found.setdefault(env, []).append(final_frames[env].item())
        add(memory, frames, actions, rewards, terminated, truncated, final_frames, *others)

    monkeypatch.setattr(ReplayMemory, "add", noting_cuts)
    return found


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_one_environment_in_eight_is_cut_and_not_scored(cut_at, tmp_path, workers):
    lines = rainbow.train(**WALKS, replay_capacity=9 * 4, workers=workers, run_dir=tmp_path, quiet=True).history
    # The others have outgrown the replay for their last two steps, and then environment 0 cuts after two of its own.
    assert cut_at == {0: [5, 2] * 4, 8: [5] * 5}
    assert lines[-1]["games"] == 7 * 4
    assert {(line["score"], line["truncated_share"]) for line in lines if "score" in line} == {(7, 0)}


@pytest.mark.parametrize("changes", [{"replay_capacity": 9 * 7}, {"num_envs": 1, "replay_capacity": 4}], ids=str)
def test_nothing_is_cut_where_the_replay_holds_an_episode_or_there_is_one_environment(cut_at, tmp_path, changes):
    lines = rainbow.train(**WALKS | changes, run_dir=tmp_path, quiet=True).history
    assert cut_at == {} and lines[-1]["games"] == 9 * 4


@pytest.mark.slow
def test_the_cuts_resume_exactly(tmp_path):
    settings = WALKS | {"replay_capacity": 9 * 4}
    stop_at(63, tmp_path / "stopped", **settings)
    for name in ("stopped", "whole"):
        rainbow.train(**settings, run_dir=tmp_path / name, quiet=True)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "whole")


@pytest.mark.slow
def test_the_way_into_a_long_episode_is_not_forgotten(tmp_path):
    env = "tests.envs.tasks:Inside-v0"
    settings = {"num_envs": 64, "replay_capacity": 6400, "steps": 30_000, "eval_episodes": 0}
    rainbow.train(env=env, **settings, run_dir=tmp_path, quiet=True)
    assert rainbow.evaluate(tmp_path, env=env, episodes=50, max_episode_frames=10, baselines=False)["mean"] > 8.5
