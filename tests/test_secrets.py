"""No text of `--env-kwargs`, and no attribute of an environment, gets further than the run's config.toml."""

import hashlib
import shutil
import zlib
from functools import partial
from pathlib import Path

import onnx
import pytest

import rainbow
from rainbow.study.sweeps.grid import Grid
from tests.envs.cases import BRIEF, train
from tests.envs.tasks import LockedOutWalk, StampedWalk, Walk, id_of
from tests.runs import contents, flags

KEY, TOKEN = "key-31d5c0ffee", "token-77beef"
DIGEST = hashlib.sha256(KEY.encode()).hexdigest()[:16]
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
    assert not holders(tmp_path, DIGEST) | holders(tmp_path, str(zlib.crc32(repr(KEY).encode())))


def test_the_plan_shows_a_plain_word(tmp_path, command):
    said = command("train", "--env", "FrozenLake-v1", "--env-kwargs", '{"map_name": "8x8"}', "--dry-run")
    assert '--env-kwargs {"map_name": "8x8"}' in said


def test_a_run_goes_on_with_a_new_key_but_not_with_another_task(tmp_path):
    train(tmp_path / "run", ENV, env_kwargs=KEYWORDS)
    assert train(tmp_path / "run", ENV, env_kwargs={"key": "a-new-one"}, steps=30).steps == 30
    assert not holders(tmp_path, KEY)
    train(tmp_path / "lake", "FrozenLake-v1", env_kwargs={"map_name": "8x8"})
    with pytest.raises(rainbow.BadInput, match="other settings"):
        train(tmp_path / "lake", "FrozenLake-v1", env_kwargs={"map_name": "4x4"})


def test_scores_under_other_texts_are_kept_apart(tmp_path, refusal):
    for name in ("ansi", "rgb_array"):
        train(tmp_path / name, "FrozenLake-v1", env_kwargs={"render_mode": name}, label=name)
    assert "differ in budget or protocol: env-kwargs" in refusal("compare", tmp_path)
    again = partial(rainbow.evaluate, tmp_path / "ansi", save="other", episodes=1, quiet=True)
    assert again(env_kwargs={"render_mode": "rgb_array"})["evaluations"][0]["protocol"]["other_texts"] == "other"
    with pytest.raises(rainbow.BadInput, match="choose another --save"):
        again()


@pytest.mark.slow
def test_an_error_that_quotes_a_text_does_not_reach_a_sweeps_log(tmp_path, refusal):
    arguments = ["--envs", id_of(LockedOutWalk), "--env-kwargs", f'{{"key": "{KEY}"}}', *flags(BRIEF | {"steps": 200})]
    assert "PermissionError: (text) has expired" in refusal("sweep", *arguments, "--out", tmp_path, code=1)
    assert holders(tmp_path, KEY) == {"config.toml"}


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
    assert KEY not in refusal(*again, tmp_path / "run", "--env-kwargs", '{"key": "other", "length": 3}')
    assert KEY not in refusal(*again, tmp_path / "new", "--env-kwargs", f'{{"key": "{KEY}", "unknown": 1}}')

    def fail(event):
        monkeypatch.setattr(Walk, "step", lambda env, action: {}[env.key])

    with pytest.raises(KeyError):
        train(tmp_path / "failed", ENV, env_kwargs=KEYWORDS, callbacks=[fail], log_every=8)
    assert holders(tmp_path / "failed", KEY) == {"config.toml"}


def test_a_grid_numbers_its_texts_unless_it_has_begun_under_their_digests(tmp_path):
    grid = Grid(envs=[ENV], settings=[{"preset": "paper"}], axes={"env_kwargs": [f'{{"key": "{KEY}"}}']})
    assert grid.jobs(tmp_path)[0].path.name == "paper-env-kwargs_key_text_1_-seed1"
    older = Path("tests.envs.tasks_StampedWalk-v0", f"paper-env-kwargs_key_sha256_{DIGEST}_-seed1")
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
