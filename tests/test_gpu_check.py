"""The GPU check must be able to fail."""

import runpy
from pathlib import Path

import pytest

faults = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "gpu_check.py"))["faults"]

GOOD = {
    "gpu_tests": {"passed": 14, "failed": {}, "skipped": 0},
    "graph_against_eager": {
        "paths": ["cuda-graphs", "cuda-eager"],
        "largest_loss_difference": 1e-6,
        "weight_difference_over_change": 1e-4,
    },
    "kill_and_resume": {"steps": 12_000, "resumed_from": 3000, "files_that_differ": []},
    "checkpoint_on_a_cpu": {"largest_q_difference": 1e-6, "updates_on_the_cpu": 16},
    "own_torso": {"compiled": True, "scores_on_the_cpu": [-21]},
    "learning": {"path": "cuda-graphs", "evaluation": 15},
    "preset_speeds": {"paper": {"path": "cuda-graphs"}},
    "paper_speeds": {"--no-fast-path": {"path": "cuda-eager"}},
}


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("gpu_tests", {"passed": 0}),
        ("gpu_tests", {"skipped": 1}),
        ("gpu_tests", {"failed": {"test_it": "assert False"}}),
        ("graph_against_eager", {"paths": ["cuda-eager", "cuda-eager"]}),
        ("graph_against_eager", {"largest_loss_difference": float("nan")}),
        ("graph_against_eager", {"weight_difference_over_change": 0.1}),
        ("kill_and_resume", {"resumed_from": 12_000}),
        ("kill_and_resume", {"files_that_differ": ["best.safetensors"]}),
        ("checkpoint_on_a_cpu", {"largest_q_difference": 0.01}),
        ("own_torso", {"compiled": False}),
        ("learning", {"evaluation": -20.7}),
        ("learning", {"error": ["it took over 120 s"]}),
        ("preset_speeds", {"fast": {"path": "cuda-eager"}}),
        ("paper_speeds", {"--compile": {"path": "cuda-graphs", "compiled": False}}),
    ],
    ids=str,
)
def test_each_fault_is_found(part, change):
    assert faults(part, GOOD[part]) == []
    assert len(faults(part, GOOD[part] | change)) == 1
