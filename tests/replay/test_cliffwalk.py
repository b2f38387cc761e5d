import importlib
from pathlib import Path
from statistics import median

import pytest


@pytest.mark.slow
def test_priorities_solve_blind_cliffwalk_in_far_fewer_updates(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    evidence = importlib.import_module("evidence")
    updates = {
        name: median(evidence.updates_to_converge(8, each, seed) for seed in range(5))
        for name, each in evidence.EXPONENTS.items()
    }
    assert updates["prioritized"] < updates["uniform"] / 3
