"""What a user's own environment gets by default: its rewards whole, its true score, and no mix-up with another."""

import json
import os
import time

import gymnasium
import pytest

import rainbow
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.runs.request import resolve
from rainbow.settings.presets import presets
from tests.envs.cases import BRIEF, LEARN, train
from tests.envs.tasks import Bonus, LicensedWalk, SharedWalk, StampedWalk, Wager, Walk, id_of
from tests.runs import contents, flags
from tests.training.test_resume import stop_at

WALK, BONUS, TWICE = id_of(Walk), "tests.envs.tasks:Bonus", "tests.envs.tasks:Twice"


@pytest.mark.slow
def test_only_atari_is_clipped_unless_asked(command):
    for preset in presets():
        assert not resolve({"env": "CartPole-v1", "preset": preset, "sticky_actions": 0.0}).config.clip_rewards
    assert resolve({"game": "pong"}).config.clip_rewards
    plan = ["train", "--env", "CartPole-v1", *flags(BRIEF), "--dry-run"]
    assert "rewards clipped" in command(*plan, "--clip-rewards") and "clipped" not in command(*plan)


@pytest.mark.slow
def test_an_even_chance_of_six_beats_a_sure_one(tmp_path):
    settings = LEARN | {"preset": "paper", "value_min": -8, "value_max": 8, "history": 1}
    assert train(tmp_path, Wager, settings, learning_rate=3e-3).evaluation["mean"] == pytest.approx(3, abs=0.9)


@pytest.mark.slow
@pytest.mark.parametrize("wrappers", [BONUS, TWICE, f"{TWICE} {BONUS}"])
def test_the_score_is_of_the_rewards_beneath_the_wrappers(tmp_path, wrappers):
    assert train(tmp_path, WALK, wrappers=wrappers).evaluation["mean"] == 7
    assert read_lines(tmp_path / "metrics.jsonl")[-1]["score"] == 7
    learned_from = {BONUS: 11, TWICE: 0}.get(wrappers, 10)
    assert RunFolder(tmp_path).read_record()["reward_range"] == [0, learned_from]
    again = rainbow.evaluate(tmp_path, env=WALK, wrappers=wrappers, quiet=True)
    assert (again["mean"], again["baselines"]["random"], again["baselines"]["held"]) == (7, 7, 7)


def test_a_factory_is_taken_whole(tmp_path):
    assert train(tmp_path, lambda: Bonus(Walk())).evaluation["mean"] == 77


def test_variants_may_differ_in_wrappers_alone(tmp_path, command, refusal):
    train(tmp_path / "plain", WALK)
    train(tmp_path / "shaped", WALK, wrappers=BONUS, label="shaped")
    assert "shaped" in command("compare", tmp_path)
    train(tmp_path / "longer", WALK, wrappers=TWICE, label="longer", env_kwargs={"length": 5})
    assert "env-kwargs" in refusal("compare", tmp_path)


def test_a_score_that_counted_the_wrappers_is_not_set_beside_true_ones(tmp_path, command, refusal):
    for seed in (1, 2):
        train(tmp_path / str(seed), WALK, wrappers=BONUS, seed=seed)
    log = tmp_path / "1/evaluations.jsonl"
    log.write_text(log.read_text().replace(', "bare_rewards": true', ""))
    assert "counts-rewards-of" in refusal("compare", tmp_path)
    assert "count the rewards of --wrappers" in command("compare", tmp_path / "1")
    command("evaluate", tmp_path, "--env", WALK, "--wrappers", BONUS, "--save", "true", "--threads", 1)
    command("compare", tmp_path, "--evaluation", "true")


def test_evaluating_with_other_wrappers_says_so(tmp_path, capsys):
    train(tmp_path, WALK, wrappers=BONUS)
    for step in (None, "all"):
        rainbow.evaluate(tmp_path, env=WALK, wrappers=BONUS, step=step, quiet=True, threads=1)
        assert not capsys.readouterr().err
        rainbow.evaluate(tmp_path, env=WALK, wrappers=TWICE, step=step, quiet=True, threads=1)
        (warning,) = capsys.readouterr().err.splitlines()
        assert BONUS in warning and TWICE in warning


def test_other_rewards_on_resuming_restart_the_episode(tmp_path, capsys):
    class Tips(gymnasium.RewardWrapper):
        """Pays more from its 41st episode on, which a new copy that plays one episode again does not know."""

        episodes = 0

        def reset(self, **keywords):
            self.episodes += 1
            return self.env.reset(**keywords)

        def reward(self, reward):
            return reward + (self.episodes > 40)

    settings = BRIEF | {"env": lambda: Tips(Walk()), "steps": 320}
    stop_at(304, tmp_path, **settings)
    rainbow.train(**settings, run_dir=tmp_path)
    assert "The episodes in play restart" in capsys.readouterr().out


def test_an_edited_environment_adds_nothing_to_a_run(tmp_path, refusal, capsys, monkeypatch):
    run_dir = tmp_path / resolve(BRIEF | {"env": WALK}).run_dir.relative_to("results/runs")
    train(run_dir, WALK)
    before = contents(tmp_path)
    monkeypatch.setattr(Walk, "wage", 2.0)
    commands = {
        "--run-dir": ["train", "--env", WALK, "--run-dir", run_dir],
        "--out": ["sweep", "--env", WALK, *flags(BRIEF), "--out", tmp_path],
        "--save": ["evaluate", tmp_path, "--env", WALK, "--save", "again"],
    }
    for remedy, arguments in commands.items():
        line = refusal(*arguments)
        assert "another environment (reward in a trial" in line and remedy in line
    assert contents(tmp_path) == before
    assert rainbow.evaluate(run_dir, env=WALK, quiet=True)["mean"] == 14
    assert "not the one that the policy was trained on" in capsys.readouterr().err


def test_other_arguments_are_no_edit(tmp_path, capsys):
    train(tmp_path, WALK)
    result = rainbow.evaluate(tmp_path, env=WALK, env_kwargs={"length": 3}, save="short", quiet=True, threads=1)
    assert result["evaluations"][0]["mean"] == 3 and not capsys.readouterr().err


def test_copies_that_share_a_simulator_are_refused(tmp_path):
    with pytest.raises(rainbow.BadInput, match="share one simulator"):
        train(tmp_path / "run", SharedWalk)
    assert not (tmp_path / "run").exists()


def test_where_one_copy_can_be_open_one_trains_and_is_evaluated_afterwards(tmp_path):
    settings = BRIEF | {"preset": "minatar", "steps": 160, "learning_starts": 128, "eval_every": 20, "eval_episodes": 5}
    assert train(tmp_path, LicensedWalk, settings).evaluation["scores"] == [7] * 5
    assert [each["step"] for each in RunFolder(tmp_path).read_evaluations()] == [160]
    assert train(tmp_path, LicensedWalk, settings, steps=200).evaluation["scores"] == [7] * 5
    assert rainbow.evaluate(tmp_path, env=LicensedWalk, quiet=True)["scores"] == [7] * 10
    with pytest.raises(rainbow.BadInput, match=r"--num-envs 2 would do nothing, as .* open twice"):
        train(tmp_path / "two", LicensedWalk, num_envs=2)
    assert not LicensedWalk.is_open


def test_what_belongs_to_a_process_strands_no_run(tmp_path, command, monkeypatch):
    monkeypatch.setenv("WALK_TOKEN", "the first token")
    train(tmp_path / "1", StampedWalk)
    pid, later, strftime = os.getppid(), time.time() + 3e5, time.strftime
    with monkeypatch.context() as patch:
        patch.setenv("WALK_TOKEN", "another token")
        patch.setattr(os, "getpid", lambda: pid)  # of another process that exists
        patch.setattr(time, "time", lambda: later)
        patch.setattr(time, "strftime", lambda text, *_: strftime(text, time.localtime(later)))
        assert train(tmp_path / "1", StampedWalk, steps=24).steps == 24
        train(tmp_path / "2", StampedWalk, seed=2)
    command("compare", tmp_path)


def test_an_attribute_that_a_trial_does_not_reach_still_counts(tmp_path):
    train(tmp_path, lambda: Walk(length=100))
    with pytest.raises(rainbow.BadInput, match=r"Walk.length: 100 against 200.*delete Walk.length from run.json"):
        train(tmp_path, lambda: Walk(length=200))


def test_an_older_record_with_texts_and_a_pid_still_matches(tmp_path):
    train(tmp_path, lambda: StampedWalk("hard"))
    record = json.loads((tmp_path / "run.json").read_text())
    record["environment"] |= {"StampedWalk.key": "'hard'", "StampedWalk.owner": "1", "StampedWalk.born": "1.79e+09"}
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(rainbow.BadInput, match=r"StampedWalk\.key") as refusal:
        train(tmp_path, lambda: StampedWalk("easy"))
    assert "hard" not in str(refusal.value)
    assert train(tmp_path, lambda: StampedWalk("hard"), steps=30).steps == 30
    assert "hard" not in (tmp_path / "run.json").read_text()


def test_an_environment_in_place_of_a_function_is_told_so():
    with pytest.raises(rainbow.BadInput, match="pass a function"):
        rainbow.train(env=gymnasium.make("CartPole-v1"))


@pytest.mark.slow
def test_ataris_ram_is_a_vector(command):
    plan = command("train", "--env", "ALE/Pong-v5", "--env-kwargs", '{"obs_type": "ram"}', *flags(BRIEF), "--dry-run")
    assert "vector, float32 128" in plan
