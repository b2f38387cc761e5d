import pytest

from rainbow.settings.config import SWITCHES
from rainbow.settings.presets import presets_folder
from rainbow.settings.variants import variant_name
from rainbow.study.sweeps.grid import VARIANTS, Grid, read_sweep_file
from rainbow.study.sweeps.job import _own_gpu

FILE = """
games = ["Pong", "ALE/Breakout-v5"]
seeds = 2
preset = "smoke"
learning-rate = 1e-3

[overrides.big-batch]
batch_size = 64
learning_rate = 2e-3
"""


@pytest.fixture
def plan(tmp_path, command):
    return lambda *arguments: command("sweep", *arguments, "--out", tmp_path / "out", "--dry-run")


def test_jobs_come_seed_by_seed_with_the_variants_side_by_side(tmp_path):
    (tmp_path / "sweep.toml").write_text(FILE)
    jobs = read_sweep_file(tmp_path / "sweep.toml").jobs()
    assert [job.path.as_posix() for job in jobs] == [
        f"{game}/smoke-{variant}-seed{seed}"
        for seed in (1, 2)
        for game in ("pong", "breakout")
        for variant in ("full", "big-batch")
    ]
    settings = [(job.config.batch_size, job.config.learning_rate, job.config.sticky_actions) for job in jobs[1:3]]
    assert settings == [(64, 2e-3, 0), (32, 1e-3, 0.25)]


def test_each_built_in_variant_is_what_its_name_says():
    configs = [job.config for job in Grid(["pong"], list(VARIANTS)).jobs()]
    assert [variant_name(config) for config in configs] == list(VARIANTS) and not any(
        config.label for config in configs
    )
    assert not any(getattr(configs[list(VARIANTS).index("dqn")], switch) for switch in SWITCHES)


@pytest.mark.slow
def test_suites_and_shipped_sweeps():
    assert [len(Grid([suite, "pong"]).jobs()) for suite in ("atari100k", "atari57")] == [26, 57]
    shipped = {path.stem: len(read_sweep_file(path).jobs()) for path in (presets_folder() / "sweeps").glob("*.toml")}
    assert shipped == {"atari-10": 10, "atari-100k": 26, "no-priority": 27, "ablations": 399, "pong-priorities": 20}


def test_flags_override_the_file_and_a_dry_run_writes_nothing(plan, tmp_path):
    said = plan("no-priority", "--games", "pong", "--seeds", 2, "--seed", 7, "--steps", "2k", "--no-noisy")
    assert all(
        part in said for part in ("pong\n", "full, no-priority, kl-priority\n", "7, 8\n", "2,000 steps", "6 to start")
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("jobs", "cores"), [(1, "2"), (2, "1"), (3, "0.667")])
def test_the_plan_shares_out_no_more_cores_than_there_are(plan, monkeypatch, jobs, cores):
    monkeypatch.setattr("rainbow.runs.machine.available_cores", lambda: 2)
    assert f"each gets {cores} core(s)" in plan("--game", "pong", "--preset", "smoke", "--seeds", 3, "--jobs", jobs)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give --games"),
        (["--games", "pong", "brekout"], "did you mean breakout?"),
        (["--games", "pong", "--env", "CartPole-v1"], "give one of"),
        (["--games", "pong", "ALE/Pong-v5"], "would share the folder"),
        (["--game", "pong", "--variants", "no-priorty"], "did you mean no-priority?"),
        (["--game", "pong", "--variants", "full", "no-prior", "--no-priority"], "have the same settings"),
        (["--game", "pong", "--seeds", 0], "seeds must be at least 1"),
        (["--game", "pong", "--jobs", 0], "jobs must be at least 1"),
        (["--game", "pong", "--device", "cuda:99"], "not available"),
        (["--game", "pong", "--init-from", "absent.safetensors"], "is missing"),
        (["--env", "Pendulum-v1"], "needs discrete actions"),
    ],
)
def test_bad_flags_are_refused_before_any_work(refusal, tmp_path, arguments, cause):
    assert cause in refusal("sweep", *arguments, "--preset", "smoke", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds = 2", "seeds = [1, 2]", "line 3: seeds must be a whole number"),
        ("learning_rate = 2e-3", "learning_rate = -1", "line 9: learning-rate must be above 0"),
        ("batch_size = 64", "seed = 4", "line 7: a variant cannot set seed"),
        ("overrides.big-batch", "overrides.full", "built-in variant"),
        ("overrides.big-batch", "variants.big-batch", "is an [overrides.NAME] table"),
    ],
)
def test_a_bad_line_is_named(refusal, tmp_path, old, new, cause):
    (tmp_path / "sweep.toml").write_text(FILE.replace(old, new))
    assert cause in refusal("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")


def test_workers_take_the_visible_gpus_in_turn(monkeypatch):
    def gpu_of(name):
        monkeypatch.setattr("rainbow.study.sweeps.job.get_worker", lambda: type("Worker", (), {"name": name}))
        return _own_gpu(2)["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [gpu_of(name) for name in range(4)] == ["4", "6", "4", "6"]
