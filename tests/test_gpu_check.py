"""The GPU check must be able to fail."""

import importlib
import json
from pathlib import Path

import pytest

from rainbow.backends.cuda.device_frames import DeviceFrames
from rainbow.settings.presets import presets


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module


GOOD = {
    "large_frame_store": {"farthest_byte": 7e9, "wrong_frames_in_a_batch": 0, "wrong_frames_in_a_checkpoint": 0},
    "two_job_sweep": {"statuses": ["done", "done"], "backends": ["cuda-graphs", "cuda-graphs"]},
    "gpu_tests": {"passed": 14, "failed": {}, "skipped": 0},
    "graph_against_eager": {
        "backends": ["cuda-graphs", "cuda-eager"],
        "largest_loss_difference": 1e-6,
        "weight_difference_over_change": 1e-4,
    },
    "kill_and_resume": {"steps": 12_000, "resumed_from": 3000, "files_that_differ": []},
    "checkpoint_on_a_cpu": {"largest_q_difference": 1e-6, "updates_on_the_cpu": 16},
    "own_torso": {"backend": "cuda-graphs", "compiled": True, "scores_on_the_cpu": [-21]},
    "long_games": {"evaluation": 2900},
    "space_invaders": {
        "backend": "cuda-graphs",
        "compiled": True,
        "frames_on_the_device": True,
        "peak_gb": 9.5,
        "evaluation": 2000,
    },
    "preset_speeds": {"paper": {"backend": "cuda-graphs"}},
    "paper_speeds": {"--no-fast-path": {"backend": "cuda-eager"}},
}


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("large_frame_store", {"farthest_byte": 2**31}),
        ("large_frame_store", {"wrong_frames_in_a_batch": 1}),
        ("large_frame_store", {"wrong_frames_in_a_checkpoint": 1}),
        ("two_job_sweep", {"statuses": ["done"]}),
        ("two_job_sweep", {"backends": ["cuda-graphs", "cuda-eager"]}),
        ("preset_speeds", {"bbf": {"error": "out of memory"}}),
        ("gpu_tests", {"passed": 0}),
        ("gpu_tests", {"skipped": 1}),
        ("gpu_tests", {"failed": {"test_it": "assert False"}}),
        ("graph_against_eager", {"backends": ["cuda-eager", "cuda-eager"]}),
        ("graph_against_eager", {"largest_loss_difference": float("nan")}),
        ("graph_against_eager", {"weight_difference_over_change": 0.1}),
        ("kill_and_resume", {"resumed_from": 12_000}),
        ("kill_and_resume", {"files_that_differ": ["best.safetensors"]}),
        ("checkpoint_on_a_cpu", {"largest_q_difference": 0.01}),
        ("own_torso", {"compiled": False}),
        ("own_torso", {"backend": "cuda-eager"}),
        ("long_games", {"evaluation": 0}),
        ("space_invaders", {"evaluation": 600}),
        ("space_invaders", {"peak_gb": 12.5}),
        ("space_invaders", {"frames_on_the_device": False}),
        ("space_invaders", {"error": ["it took over 120 s"]}),
        ("preset_speeds", {"fast": {"backend": "cuda-eager"}}),
        ("paper_speeds", {"--compile": {"backend": "cuda-graphs", "compiled": False}}),
    ],
    ids=str,
)
def test_each_fault_is_found(script, part, change):
    faults = script("gpu_check").faults
    assert faults(part, GOOD[part]) == []
    assert len(faults(part, GOOD[part] | change)) == 1


def test_a_missed_target_is_named(script):
    results = {"paper_command": {"steps_per_second": 6499}, "space_invaders": {"steps_per_second": 20_000}}
    assert script("gpu_check").missed_targets(results) == [
        "paper_command: steps_per_second is 6499, and the target is 6500"
    ]


@pytest.mark.parametrize(
    ("reach", "wrong_frames"), [(2**63, 0), (2**31, 5 + 8 + 4 + 8)], ids=["sound", "32-bit offsets"]
)
def test_an_overflow_in_a_large_frame_store_is_found(script, monkeypatch, tmp_path, reach, wrong_frames):
    """Past 2 ** 31 bytes lie 5, 8, 4 and 8 frames of the last four writes. The rest of the 7 GB is never touched."""
    stacks = DeviceFrames.stacks
    monkeypatch.setattr(DeviceFrames, "stacks", lambda store, places: stacks(store, places % (reach // 7056)))
    figures = script("gpu_parts").large_frame_store("cpu", tmp_path)
    assert figures["wrong_frames_in_a_batch"] == wrong_frames
    assert len(script("gpu_check").faults("large_frame_store", figures)) == bool(wrong_frames)


def test_each_preset_is_saved_as_it_comes_and_one_failure_costs_no_other(script, monkeypatch, tmp_path):
    parts, saved_before = script("gpu_parts"), []

    def speed(settings):
        saved_before.append(list(script("gpu_check").figures_so_far(tmp_path)))
        if settings["preset"] == "bbf":
            raise RuntimeError("out of memory")
        return {"backend": "cuda-graphs"}

    monkeypatch.setattr(parts, "_speed", speed)
    parts.save(parts.preset_speeds("cpu", tmp_path), tmp_path)
    figures = script("gpu_check").figures_so_far(tmp_path)
    assert saved_before == [list(presets())[:count] for count in range(len(presets()))]
    assert script("gpu_check").faults("preset_speeds", figures) == ["preset_speeds, bbf: RuntimeError: out of memory"]


CRASHES_ONCE_ITS_FIRST_CASE_IS_OUT = """
import pathlib, sys, time
pathlib.Path(sys.argv[3], "figures.jsonl").write_text('{"bbf": {"backend": "cuda-graphs"}}\\n{"btr": {"pa')
out = pathlib.Path("gpu.json")
while not (out.exists() and "bbf" in out.read_text()):
    time.sleep(0.01)
sys.exit(9)
"""


def test_figures_reach_the_file_while_their_part_runs_and_outlast_its_crash(script, monkeypatch, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "gpu_parts.py").write_text(CRASHES_ONCE_ITS_FIRST_CASE_IS_OUT)
    monkeypatch.setattr(script("gpu_check"), "ROOT", tmp_path)
    monkeypatch.setattr("sys.argv", ["gpu_check.py", "--parts", "preset_speeds", "--out", str(tmp_path / "gpu.json")])
    with pytest.raises(SystemExit, match="exited with 9"):
        script("gpu_check").main()
    saved = json.loads((tmp_path / "gpu.json").read_text())
    assert saved["preset_speeds"] == {"bbf": {"backend": "cuda-graphs"}, "error": ["it exited with 9"]}
