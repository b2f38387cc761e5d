import pytest
import torch

from rainbow.training import machine


@pytest.fixture
def limits(monkeypatch, tmp_path):
    def set_to(ram=64e9, disk=500e9):
        monkeypatch.setattr(machine, "available_memory", lambda: ram)
        monkeypatch.setattr(machine, "available_disk", lambda _: disk)

    monkeypatch.chdir(tmp_path)
    set_to()
    return set_to


PAPER = ["train", "--game", "Pong", "--device", "cpu"]


def test_a_dry_run_shows_the_plan_and_writes_nothing(limits, command, tmp_path):
    said = command(*PAPER, "--no-prior", "--dry-run")
    expected = ["200,000,000 frames, 50,000,000 steps, 12,495,000 updates", "raw: 7.10 GB", "days", "data-efficient"]
    assert all(part in said for part in [*expected, "results/runs/pong/paper-no-priority-seed1"])
    assert not list(tmp_path.iterdir())


def test_a_short_run_needs_only_what_it_fills(limits, command):
    assert "raw: 0.21 GB" in command(*PAPER, "--steps", "30k", "--dry-run")


def test_auto_compresses_when_raw_frames_would_crowd_memory(limits, command):
    limits(ram=12e9)
    assert "1,000,000 transitions, compressed: 0." in command(*PAPER, "--dry-run")


@pytest.mark.parametrize(
    ("limit", "extra", "parts"),
    [
        ({"ram": 4e9}, ["--replay-storage", "raw"], ["7.10 GB", "limit is 4.00 GB", "--replay-storage compressed"]),
        ({"ram": 4e9}, ["--replay-capacity", "50M"], ["limit is 4.00 GB", "lower --replay-capacity"]),
        ({}, ["--hidden-units", "100M"], ["limit is 64.00 GB"]),
        ({"disk": 2e8}, [], ["of disk", "0.20 GB is free", "--run-dir"]),
    ],
)
def test_what_cannot_fit_is_refused(limits, refusal, tmp_path, limit, extra, parts):
    limits(**limit)
    line = refusal(*PAPER, *extra)
    assert all(part in line for part in parts) and not list(tmp_path.iterdir())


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
    assert (machine.available_memory(), machine.available_cores()) == (5_000_000, 1)
