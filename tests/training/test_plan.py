from dataclasses import fields, make_dataclass

import pytest
import torch

from rainbow.backends.choice import choose_backend
from rainbow.runs import machine
from rainbow.settings.config import FIELDS, Config
from rainbow.training.planning import plan
from rainbow.training.planning.cores import plan_evaluation
from rainbow.training.planning.footprint import LearnerSize
from rainbow.training.planning.rehearsal import rehearse
from rainbow.training.trainer import Trainer
from tests.agent.builders import spaces
from tests.other_values import OTHER_VALUES
from tests.runs import VECTORS, flags


@pytest.fixture
def limits(monkeypatch, tmp_path):
    def set_to(ram=64e9, disk=500e9):
        monkeypatch.setattr(machine, "available_ram", lambda: ram)
        monkeypatch.setattr(machine, "available_disk", lambda _: disk)

    monkeypatch.chdir(tmp_path)
    set_to()
    return set_to


PAPER = ["train", "--game", "Pong", "--device", "cpu"]


def test_a_cuda_build_of_torch_takes_more_ram_on_a_cpu_too(limits, command, monkeypatch):
    """Such a run peaked at 0.93 GB with a CPU build, and at 1.24 GB with a CUDA build."""
    short = [*PAPER, "--steps", 120, "--learning-starts", 100, "--eval-episodes", 0, "--workers", 0, "--dry-run"]
    for build, peak in ((None, 0.93), ("13.0", 1.24)):
        monkeypatch.setattr("torch.version.cuda", build)
        assert peak <= float(command(*short).split("in all     about ")[1].split()[0]) < peak + 0.2


def test_a_dry_run_shows_the_plan_and_writes_nothing(limits, command, tmp_path):
    said = command(*PAPER, "--no-prior", "--dry-run")
    expected = ["200,000,000 frames, 50,000,000 steps, 12,495,000 updates", "raw: 7.10 GB", "days", "--preset fast"]
    assert all(part in said for part in [*expected, "results/runs/pong/paper-no-priority-seed1"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "path"),
    [
        ("", "fast-cpu, as it implements every setting in use"),
        ("--no-fast-path", "plain, as --no-fast-path asks for it"),
        ("--layer-norm --history 2 --no-noisy", "plain, as fast-cpu does not implement --history 2, --layer-norm"),
    ],
)
def test_the_plan_says_which_path_runs_and_why(limits, command, words, path):
    assert f"backend    {path}\n" in command(*PAPER, *words.split(), "--steps", "30k", "--dry-run")


def path_for(config, device, frame_shape=(84, 84), hazard="it syncs"):
    return choose_backend(config, spaces(frame_shape).layout, torch.device(device), lambda: hazard).name


def test_the_settings_that_leave_each_fast_path():
    def leaving(device, fast):
        return {name for name, value in OTHER_VALUES.items() if path_for(Config(**{name: value}), device) != fast}

    own = {"auxiliary_loss", "optimizer", "augmentation", "reward_bonus", "fast_path"}
    assert leaving("cuda", "cuda-graphs") == own
    assert leaving("cpu", "fast-cpu") == own | {
        "history", "first_padding", "compile", "torso_width", "pooled_size", "layer_norm", "spectral_norm",
        "min_max_features", "shared_hidden", "quantiles", "precision", "spr_steps", "spr_weight", "spr_batch_norm",
    }  # fmt: skip
    assert path_for(Config(augmentation="shift"), "cpu") == path_for(Config(head="a:b"), "cpu") == "fast-cpu"
    torsos = [{"torso": "padded"}, {"torso": "impala"}]
    for built_in in (*torsos, {"auxiliary_loss": "spr"}, {"augmentation": "shift-intensity"}):
        assert [path_for(Config(**built_in), device) for device in ("cpu", "cuda")] == ["plain", "cuda-graphs"]
    assert [path_for(Config(torso="a:b"), device) for device in ("cpu", "cuda")] == ["plain", "cuda-eager"]
    safe = [Config(torso="a:b"), Config(head="a:b"), Config(auxiliary_loss="a:b"), Config(optimizer="a:b")]
    assert [path_for(each, "cuda", hazard="") for each in safe] == ["cuda-graphs"] * 3 + ["cuda-eager"]
    assert path_for(Config(history=1, layer_norm=True), "cpu", frame_shape=(4,)) == "fast-cpu"
    assert path_for(Config(augmentation="shift"), "cpu", frame_shape=(40, 40)) == path_for(Config(), "mps") == "plain"


def test_a_setting_that_no_path_has_heard_of_means_plain_pytorch(monkeypatch):
    later = make_dataclass("Later", [("dropout", float, 0.0)], bases=(Config,), frozen=True)
    monkeypatch.setitem(FIELDS, "dropout", fields(later)[-1])
    assert [path_for(later(), device) for device in ("cpu", "cuda")] == ["fast-cpu", "cuda-graphs"]
    assert [path_for(later(dropout=0.1), device) for device in ("cpu", "cuda")] == ["plain", "cuda-eager"]


@pytest.mark.parametrize(
    ("device", "cores", "settings", "processes"),
    [
        ("cuda", 16, {"num_envs": 16}, 5),
        ("cuda", 16, {"num_envs": 16, "workers": 13}, 2),
        ("cuda", 16, {"num_envs": 16, "workers": 15}, "no core is free"),
        ("cuda", 16, {"num_envs": 16, "steps": 750_000}, 2),
        ("cuda", 64, {}, 8),
        ("cuda", 2, {"num_envs": 16}, "no core is free"),
        ("cpu", 4, {}, "no core is free"),
        ("cpu", 5, {}, 1),
        ("cpu", 16, {"num_envs": 16}, "no core is free"),
        ("cpu", 1, {"eval_processes": 3, "torso": "a:b"}, 3),
        ("cuda", 16, {"eval_processes": 0}, "asks for it"),
        ("cuda", 16, {"eval_processes": 3, "steps": 250_000}, "none falls due"),
        ("cuda", 16, {"eval_every": 0}, "none falls due"),
        ("cuda", 16, {"eval_every": 100, "steps": 3000}, "the run is short"),
        ("cuda", 16, {"torso": "a:b"}, "your own torso goes to other processes only with --eval-processes"),
        ("cuda", 16, {"game": "", "env": "CartPole-v1"}, "--env goes to"),
    ],
)
def test_evaluation_gets_the_cores_that_training_leaves(device, cores, settings, processes):
    config = Config(**{"game": "pong"} | settings)
    found = plan_evaluation(config, torch.device(device), cores, threads=4, spare_ram=100e9, weights=6e6)
    if isinstance(processes, str):
        assert found.processes == 0 and processes in found.describe()
    else:
        assert (found.processes, found.device.type) == (processes, device)


def test_the_plan_counts_the_cores_and_ram_of_evaluation(limits, command, monkeypatch):
    monkeypatch.setattr("torch.version.cuda", None)  # the RAM below is for a CPU build

    def planned(*words):
        said = command(*PAPER, "--num-envs", "1", "--replay-capacity", "10k", "--threads", "1", "--dry-run", *words)
        return said, float(said.split("in all     about ")[1].split()[0])

    monkeypatch.setattr(machine, "available_cores", lambda: 8)
    (beside, more), (in_line, less) = planned(), planned("--eval-processes", "0")
    assert "evaluation beside training, in up to 2 process(es) on cpu\n" in beside and 1 < more - less < 1.5
    assert "evaluation in line, as --eval-processes 0 asks for it\n" in in_line
    assert "4 worker process(es)" in planned("--num-envs", "16", "--eval-processes", "3")[0]
    limits(ram=(less + 0.5) * 1e9)
    assert "in line, as memory is short" in planned()[0]


def test_a_short_run_needs_only_what_it_fills(limits, command):
    for capacity in ("1e6", "1e9"):  # four blocks of 8,192 frames
        assert "raw: 0.23 GB" in command(*PAPER, "--steps", "30k", "--replay-capacity", capacity, "--dry-run")


def test_auto_compresses_when_raw_frames_would_crowd_memory(limits, command):
    limits(ram=12e9)
    assert "1,000,000 transitions, compressed: 0." in command(*PAPER, "--dry-run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "extra", "parts"),
    [
        ({"ram": 4e9}, ["--replay-storage", "raw"], ["7.10 GB", "limit is 4.00 GB", "--replay-storage compressed"]),
        ({"ram": 4e9}, ["--replay-capacity", "50M"], ["limit is 4.00 GB", "lower --replay-capacity"]),
        ({}, ["--hidden-units", "1M"], ["limit is 64.00 GB"]),
        ({"disk": 2e8}, [], ["of disk", "0.20 GB is free", "--run-dir"]),
    ],
)
def test_what_cannot_fit_is_refused(limits, refusal, tmp_path, limit, extra, parts):
    limits(**limit)
    line = refusal(*PAPER, *extra)
    assert all(part in line for part in parts) and not list(tmp_path.iterdir())


@pytest.fixture
def gpu_with(limits, monkeypatch):
    """A pretended GPU, which is enough for a plan."""

    def pretend(free):
        monkeypatch.setattr(machine, "available_cores", lambda: 16)
        monkeypatch.setattr(plan, "find_device", lambda _: torch.device("cuda", 0))
        monkeypatch.setattr(plan, "describe_device", str)
        monkeypatch.setattr(
            plan, "rehearse", lambda *_: LearnerSize(weights=6_900_000, future_steps=0, features=3136, outputs=51)
        )
        monkeypatch.setattr(plan, "free_device_memory", lambda _: free)
        return "train", "--game", "pong", "--dry-run"

    return pretend


@pytest.mark.parametrize(
    ("free", "replay"),
    [(80e9, "with the frames on the GPU"), (12e9, "with the frames on the GPU"), (8e9, "raw: 7.10 GB of RAM")],
)
def test_frames_go_on_the_gpu_where_they_fit(gpu_with, command, free, replay):
    assert f"1,000,000 transitions, {replay}\n" in command(*gpu_with(free))


def test_a_gpu_that_would_wait_gets_a_hint(gpu_with, command):
    assert "--num-envs 32 makes" in command(*gpu_with(80e9), "--num-envs", "1")
    assert "--num-envs" not in (said := command(*gpu_with(80e9))) and "--preset fast-gpu" in said


@pytest.mark.parametrize("preset", ["fast", "fast-100k", "fast-gpu"])
def test_under_any_preset_the_frames_fit_a_card_of_12_gb(gpu_with, command, monkeypatch, preset):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    words = gpu_with(11.3e9)  # beside CUDA's own context
    monkeypatch.setattr(plan, "rehearse", lambda *given: rehearse(*given[:-1], torch.device("cpu")))
    assert "with the frames on the GPU" in command(*words, "--preset", preset)


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        ("", "TensorFloat-32; compiled, which takes about a minute at each start"),
        ("--steps 600k", "TensorFloat-32"),
        ("--no-compile", "TensorFloat-32"),
        ("--no-fast-path", "TensorFloat-32"),
        ("--steps 600k --compile --no-tf32", "compiled, which takes about a minute at each start"),
        (
            "--preset fast-gpu --no-compile",
            "float32 in place of the preset's bfloat16, which this device has no hardware for; TensorFloat-32",
        ),
    ],
)
def test_the_plan_says_how_an_older_gpu_computes(gpu_with, command, monkeypatch, words, numbers):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert f"numbers    {numbers}\n" in command(*gpu_with(80e9), *words.split())


def test_a_cpu_takes_none_of_the_presets_wishes_for_a_gpu(limits, command):
    assert "numbers" not in command(*PAPER, "--dry-run")
    assert "1 environment(s)" in command(*PAPER, "--num-envs", "1", "--no-tf32", "--dry-run")


def test_the_presets_environments_give_way_to_a_short_warm_up(limits, command, refusal):
    assert "25 environment(s)" in command(*PAPER, "--learning-starts", "100", "--dry-run")
    assert "at least 128" in refusal(*PAPER, "--learning-starts", "100", "--num-envs", "32", "--dry-run")


@pytest.mark.slow
def test_a_small_gpu_evaluates_in_line_and_a_full_one_is_refused(gpu_with, command, refusal):
    assert "in line, as memory is short" in command(*gpu_with(2e9))
    assert "4.00 GB is free: use --replay-storage raw" in refusal(*gpu_with(4e9), "--replay-storage", "device")
    assert "0.50 GB is free: lower --batch-size" in refusal(*gpu_with(0.5e9))


@pytest.mark.parametrize("stage", ["__init__", "play_round"])
def test_running_out_of_gpu_memory_is_one_line(limits, refusal, monkeypatch, stage):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 20.00 MiB.")

    monkeypatch.setattr(Trainer, stage, run_out)
    assert "the GPU ran out of memory: lower --batch-size" in refusal("train", *flags(VECTORS), code=1)


def test_a_missing_gpu_is_an_error(limits, refusal):
    assert "is not available" in refusal(*PAPER, "--device", f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000000", "job/step/memory.max": "max", "job/cpu.max": "50000 100000"}),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "5000000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "-1",
                "cpu/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_container_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert (machine.available_ram(), machine.available_cores()) == (5_000_000, 1)
