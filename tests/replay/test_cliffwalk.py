from statistics import median

import pytest

from scripts.cliffwalk import EXPONENTS, updates_to_converge


@pytest.mark.slow
def test_priorities_solve_blind_cliffwalk_in_far_fewer_updates():
    updates = {
        name: median(updates_to_converge(8, each, seed) for seed in range(5)) for name, each in EXPONENTS.items()
    }
    assert updates["prioritized"] < updates["uniform"] / 3
