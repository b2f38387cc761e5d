"""No text of `--env-kwargs`, and no attribute of an environment, gets further than the run's config.toml."""

import shutil
from pathlib import Path

import onnx
import pytest

import rainbow
from rainbow.study.sweeps.grid import Grid
from tests.envs.cases import BRIEF, train
from tests.envs.tasks import StampedWalk, Walk, id_of
from tests.runs import contents, flags

KEY, TOKEN = "key-31d5c0ffee", "token-77beef"
ENV, KEYWORDS = id_of(StampedWalk), {"key": KEY}


def holders(folder, text):
    return {path.name for path, data in contents(folder).items() if text.encode() in data}


def test_a_text_lives_in_config_toml_alone(tmp_path, command, monkeypatch):
    monkeypatch.setenv("WALK_TOKEN", TOKEN)
    arguments = ["--env", ENV, "--env-kwargs", f'{{"key": "{KEY}"}}', *flags(BRIEF), "--snapshots", 2]
    printed = command("train", *arguments, "--run-dir", tmp_path / "run")
    printed += command("evaluate", tmp_path / "run", "--env", ENV, "--save", "again", "--threads", 1)
    printed += command("evaluate", min((tmp_path / "run/snapshots").iterdir()), "--env", ENV)
    printed += command("compare", tmp_path, "--baselines")
    assert holders(tmp_path, KEY) == {"config.toml"} and not holders(tmp_path, TOKEN) and KEY not in printed


def test_a_policy_away_from_its_folder_asks_for_the_flag(tmp_path, refusal):
    train(tmp_path / "run", ENV, env_kwargs=KEYWORDS)
    policy = shutil.copy(tmp_path / "run/policy.safetensors", tmp_path)
    assert "give --env-kwargs" in refusal("evaluate", policy, "--env", ENV)
    assert rainbow.evaluate(policy, env=ENV, env_kwargs=KEYWORDS, quiet=True)["mean"] == 7


def test_arguments_that_are_not_text_travel_with_the_policy(tmp_path):
    train(tmp_path / "run", id_of(Walk), env_kwargs={"length": 3})
    policy = shutil.copy(tmp_path / "run/policy.safetensors", tmp_path)
    assert rainbow.evaluate(policy, env=id_of(Walk), quiet=True)["mean"] == 3


def test_no_message_quotes_a_text(tmp_path, refusal, monkeypatch):
    train(tmp_path / "run", ENV, env_kwargs=KEYWORDS)
    again = ["train", "--env", ENV, *flags(BRIEF), "--run-dir"]
    assert KEY not in refusal(*again, tmp_path / "run", "--env-kwargs", '{"key": "other"}')
    assert KEY not in refusal(*again, tmp_path / "new", "--env-kwargs", f'{{"key": "{KEY}", "unknown": 1}}')

    def fail(event):
        monkeypatch.setattr(Walk, "step", lambda env, action: {}[env.key])

    with pytest.raises(KeyError):
        train(tmp_path / "failed", ENV, env_kwargs=KEYWORDS, callbacks=[fail], log_every=8)
    assert holders(tmp_path / "failed", KEY) == {"config.toml"}


def test_a_grid_names_its_variants_by_digest_unless_it_has_begun_under_the_texts(tmp_path):
    grid = Grid(envs=[ENV], settings=[{"preset": "paper"}], axes={"env_kwargs": [f'{{"key": "{KEY}"}}']})
    assert KEY not in str(grid.jobs(tmp_path)[0].path)
    older = Path("tests.envs.tasks_StampedWalk-v0", f"paper-env-kwargs_key_{KEY}_-seed1")
    (tmp_path / older).mkdir(parents=True)
    assert grid.jobs(tmp_path)[0].path == older


@pytest.mark.slow
def test_an_onnx_model_names_the_wrappers_and_no_text(tmp_path, command):
    train(tmp_path, ENV, env_kwargs=KEYWORDS, wrappers="tests.envs.tasks:Bonus")
    command("export", tmp_path, "--out", tmp_path / "model.onnx")
    metadata = {each.key: each.value for each in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert metadata["wrappers"] == "tests.envs.tasks:Bonus" and holders(tmp_path, KEY) == {"config.toml"}


@pytest.mark.slow
@pytest.mark.parametrize("track", ["mlflow", "wandb"])
def test_a_tracker_gets_no_text_and_no_path(tmp_path, monkeypatch, track):
    private = tmp_path / "private-folder"
    origin = train(private / "origin", ENV).run_dir
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/tracked.db")
    monkeypatch.setattr("sys.argv", [str(private / "script.py"), "--env-kwargs", KEY])
    train(private / "run", ENV, env_kwargs=KEYWORDS, init_from=origin, label=f"from={origin}", track=track)
    if track == "wandb":
        import wandb

        wandb.teardown()
    files = [*private.glob("run/wandb/offline-run-*/*.wandb"), *private.glob("run/wandb/offline-run-*/files/*.*")]
    sent = b"".join(path.read_bytes() for path in files or [tmp_path / "tracked.db"])
    assert b"learning_rate" in sent and KEY.encode() not in sent and private.name.encode() not in sent
