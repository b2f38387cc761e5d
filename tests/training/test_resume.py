import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import rainbow
from rainbow import archive
from rainbow.agent.learner import Learner
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.training import run
from rainbow.training.trainer import Trainer
from tests.runs import TINY, VECTORS, contents, flags, flip_a_bit, outcome, weights
from tests.training.sabotage import CHECKPOINT_STEPS, sabotaged


def train(run_dir, **changes):
    return ["train", *flags(TINY | changes), "--run-dir", str(run_dir)]


def stop_at(step, run_dir, **settings):
    """Train in this process until a SIGTERM at `step`."""
    play_round = Trainer.play_round

    def play_then_signal(trainer):
        scores = play_round(trainer)
        if trainer.step >= step:
            signal.raise_signal(signal.SIGTERM)
        return scores

    with pytest.MonkeyPatch.context() as patch, pytest.raises(rainbow.Interrupted):
        patch.setattr(Trainer, "play_round", play_then_signal)
        patch.setattr(run, "MOST_UNSAVED_STEPS", CHECKPOINT_STEPS)
        rainbow.train(**settings or TINY, run_dir=run_dir, quiet=True)


@pytest.fixture(scope="module")
def stopped_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped") / "run"
    stop_at(330, folder)
    return folder


@pytest.fixture
def stopped(stopped_original, tmp_path):
    """A run with checkpoints at steps 280 and 330, moved to a path with a space and an accent."""
    return shutil.copytree(stopped_original, tmp_path / "mon entraînement")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "count"),
    [
        ("config", 1),
        ("step", 60),  # before any checkpoint
        ("step", 90),  # in warm-up
        ("step", 265),  # after a wrap, between target copies
        ("between-logs", 6),
        ("evaluation", 30),
        ("evaluation", 150),  # the final one
        ("chunk", 3),
        ("checkpoint", 3),
        ("clean-up", 2),
        ("policy", 4),
        ("done", 1),
    ],
)
def test_a_killed_run_ends_like_an_undisturbed_one(tiny_run, tmp_path, command, moment, count):
    assert sabotaged("SIGKILL", moment, count, train(tmp_path)).returncode == -signal.SIGKILL
    command(*train(tmp_path))
    assert outcome(tmp_path) == outcome(tiny_run)
    command(*train(tmp_path, keep_replay=False))
    assert len(list((tmp_path / "resume").iterdir())) == 1 and not list(tmp_path.glob(".*partial*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "moment", "count", "step"),
    [
        ("SIGINT", "step", 173, 173),
        ("SIGTERM", "evaluation", 9, 200),
        ("SIGUSR1", "chunk", 2, 141),
        ("SIGHUP", "step", 30, 30),
    ],
)
def test_a_signal_saves_and_says_how_to_go_on(tiny_run, tmp_path, command, name, moment, count, step):
    ended = sabotaged(name, moment, count, train(tmp_path))
    assert ended.returncode == 128 + getattr(signal, name)
    notice = "\nrainbow: saving; Ctrl-C again ends at once\n" if name == "SIGINT" else ""
    farewell = f"rainbow: stopped by {name} and saved at step {step} of 400; run the same command to continue\n"
    assert ended.stderr == notice + farewell
    assert RunFolder(tmp_path).read_record()["status"] == "interrupted"
    assert f"Continuing from step {step}." in command(*train(tmp_path))
    assert outcome(tmp_path) == outcome(tiny_run)


@pytest.mark.slow
@pytest.mark.parametrize("switches", [{}, {"noisy": False, "distributional": False}], ids=str)
def test_many_environments_resume_with_other_workers_and_storage(tmp_path, command, switches):
    settings = {"num_envs": 3, "max_episode_frames": 200} | switches
    command(*train(tmp_path / "whole", **settings, workers=0))
    killed = sabotaged(
        "SIGKILL", "step", 90, train(tmp_path / "parts", **settings, workers=2, replay_storage="compressed")
    )
    assert killed.returncode == -signal.SIGKILL
    command(*train(tmp_path / "parts", **settings, workers=3, replay_storage="raw"))
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.slow
def test_machine_and_evaluation_settings_may_change(tiny_run, stopped, command):
    changes = {"threads": 2, "workers": 0, "replay_storage": "compressed", "eval_episodes": 2, "checkpoint_every": 5}
    command(*train(stopped, **changes))
    assert weights(stopped) == weights(tiny_run)
    assert [len(line["scores"]) for line in read_lines(stopped / "evaluations.jsonl")] == [1, 2]


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"learning_rate": 0.5}, "learning-rate was 0.0001, now 0.5"),
        ({"priority": False}, "priority was true, now false"),
        ({"num_envs": 2}, "num-envs was 1, now 2"),
        ({"steps": 350}, "steps was 400, now 350"),
    ],
)
def test_a_changed_hyperparameter_is_refused(stopped, refusal, change, shown):
    before = contents(stopped)
    assert shown in refusal(*train(stopped, **change))
    assert contents(stopped) == before


def test_a_finished_run_is_left_alone(tiny_run, command):
    before = contents(tiny_run)
    assert "already finished" in command(*train(tiny_run))
    assert contents(tiny_run) == before


def test_a_folder_with_someone_elses_files_is_left_alone(tmp_path, refusal):
    (tmp_path / "metrics.jsonl").write_text("mine")
    assert "no run.json" in refusal(*train(tmp_path))
    assert "a file is in the way" in refusal(*train(tmp_path / "metrics.jsonl" / "run"))
    assert contents(tmp_path) == {tmp_path / "metrics.jsonl": b"mine"}


@pytest.mark.slow
@pytest.mark.parametrize("keep_replay", [True, False])
def test_more_steps_extend_a_finished_run(tmp_path, command, keep_replay):
    assert ("replay was dropped" in command(*train(tmp_path, keep_replay=keep_replay))) != keep_replay
    assert any((tmp_path / "resume").glob("frames-*")) == keep_replay
    said = command(*train(tmp_path, steps=600))
    assert "from 400 to 600 steps" in said and ("refills, on 100 uncounted steps" in said) != keep_replay
    lines = read_lines(tmp_path / "metrics.jsonl")
    assert [line["step"] for line in lines] == list(range(50, 601, 50))
    assert (lines[-1]["updates"], lines[-1]["beta"]) == (125, 1)


@pytest.mark.slow
def test_schedules_that_scale_with_the_run_resume(tmp_path, command):
    settings = VECTORS | {"learning_rate_decay": 0.9, "epsilon_greedy": True, "epsilon_decay_share": 1}
    stop_at(133, tmp_path / "parts", **settings)
    for name in ("parts", "whole"):
        command("train", *flags(settings), "--run-dir", tmp_path / name)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_disk_use_is_bounded(stopped):
    assert len(list((stopped / "resume").glob("checkpoint-*"))) == 2
    first_ids = sorted(int(path.name.split("-")[1]) for path in (stopped / "resume").glob("frames-*"))
    assert first_ids == [70, 140, 210, 280]  # the checkpoint at step 280 holds the transitions from 130


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["checkpoint-*", "frames-*"])
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:99])])
def test_a_damaged_newest_checkpoint_costs_one_interval(tiny_run, stopped, command, pattern, damage):
    damage(max((stopped / "resume").glob(pattern)))
    assert "going back to the checkpoint before it, at step 280" in command(*train(stopped))
    assert outcome(stopped) == outcome(tiny_run)


@pytest.mark.slow
def test_a_damaged_first_checkpoint_costs_one_interval(tiny_run, tmp_path, command):
    stop_at(60, tmp_path)
    flip_a_bit(next((tmp_path / "resume").glob("checkpoint-*")))
    assert "starts again from step 0" in command(*train(tmp_path))
    assert outcome(tmp_path) == outcome(tiny_run)


def test_damage_to_a_chunk_that_both_need_is_an_error(stopped, refusal):
    flip_a_bit(chunk := next((stopped / "resume").glob("frames-*0210-*")))
    before = contents(stopped)
    assert f"no checkpoint is whole: {chunk} is damaged" in refusal(*train(stopped))
    assert contents(stopped) == before


def test_a_run_without_its_checkpoints_is_not_restarted(stopped, refusal):
    shutil.rmtree(stopped / "resume")
    assert "checkpoints in resume/ are gone" in refusal(*train(stopped))


@pytest.mark.slow
@pytest.mark.parametrize("full_at", ["frames", "checkpoint"])
def test_a_full_disk_costs_one_interval(tiny_run, stopped, command, refusal, monkeypatch, full_at):
    before, write = contents(stopped / "resume"), archive._write_safetensors

    def write_half(file, *contents):
        write(file, *contents)
        if full_at not in Path(file.name).name:
            return
        file.truncate(file.tell() // 2)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(archive, "_write_safetensors", write_half)
        patch.setattr(run, "MOST_UNSAVED_STEPS", 30)
        assert "No space left on device; the checkpoint at step 330 is intact" in refusal(*train(stopped), code=1)
    assert contents(stopped / "resume") == before
    command(*train(stopped))
    assert outcome(stopped) == outcome(tiny_run)


@pytest.mark.parametrize("fast_path", [True, False])
def test_divergence_names_the_step_and_spares_the_checkpoint(stopped, refusal, monkeypatch, fast_path):
    before, load = contents(stopped / "resume") | {"policy": weights(stopped)}, Learner.load_state_dict

    def load_spoiled(learner, state):
        state["online"]["value.output.bias"][0] = np.inf
        load(learner, state)

    monkeypatch.setattr(Learner, "load_state_dict", load_spoiled)
    line = refusal(*train(stopped, fast_path=fast_path), code=3)
    assert "diverged at step 332" in line and "step 330 is intact" in line
    assert contents(stopped / "resume") | {"policy": weights(stopped)} == before
    assert RunFolder(stopped).read_record()["status"] == "failed"


def test_the_lock_keeps_a_second_process_out(stopped, refusal):
    with RunFolder(stopped).locked():
        assert "in use by another process" in refusal(*train(stopped))


def test_another_ale_version_restarts_the_games(stopped, command, monkeypatch):
    monkeypatch.setattr("ale_py.__version__", "99.0")
    assert "episodes in play restart: they were saved by ale-py" in command(*train(stopped, keep_replay=True))
    saved = archive.read_state(max((stopped / "resume").glob("checkpoint-*")), "checkpoint")["replay"]
    slots = np.arange(326, 331) % 150
    assert (saved["priorities"][slots] > 0).tolist() == [True, False, False, False, True]
    assert saved["transitions"]["earlier_frames"][slots[-1]] == 0


def test_newer_formats_get_a_clear_message(stopped, refusal, monkeypatch):
    newest = max((stopped / "resume").glob("checkpoint-*"))
    state = archive.read_state(newest, "checkpoint")
    with monkeypatch.context() as patch:
        patch.setitem(archive.FORMAT_VERSIONS, "checkpoint", 99)
        archive.write_state(newest, "checkpoint", state)
    assert "newer release (checkpoint format 99" in refusal(*train(stopped))
    (stopped / "run.json").write_text(json.dumps({"format_version": 99}))
    assert "newer release (run format 99" in refusal(*train(stopped))


@pytest.mark.slow
@pytest.mark.parametrize(("env", "repeatable"), [("CartPole-v1", True), ("tests.games:Unrepeatable-v0", False)])
def test_a_gymnasium_episode_is_continued_if_it_can_be(tmp_path, command, env, repeatable):
    settings = {name: TINY[name] for name in TINY if name not in ("game", "sticky_actions")} | {"env": env}
    stop_at(233, tmp_path / "parts", **settings)
    said = command("train", *flags(settings), "--run-dir", tmp_path / "parts")
    assert ("restart: the environment cannot be saved" in said) != repeatable
    if repeatable:
        assert outcome(tmp_path / "parts") == outcome(rainbow.train(**settings, run_dir=tmp_path / "whole").run_dir)


def test_a_reader_that_holds_a_file_open_on_windows_does_not_end_the_run(tmp_path, monkeypatch):
    replace, refusals = Path.replace, {"policy.safetensors": 8, "run.json": 2}

    def refusing(partial, target):
        if target.exists() and refusals.get(target.name):
            refusals[target.name] -= 1
            raise PermissionError("the file is in use")
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr("rainbow.archive._SECONDS_BETWEEN_TRIES", (0,) * 5)
    result = rainbow.train(**VECTORS | {"eval_every": 60}, run_dir=tmp_path, quiet=True)
    assert result.policy.header.step == 200 and not any(refusals.values())
