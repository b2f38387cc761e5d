import numpy as np
import pytest

from rainbow.replay import tree


def leaves_in_order(node, capacity):
    return (
        [node - capacity]
        if node >= capacity
        else [*leaves_in_order(2 * node, capacity), *leaves_in_order(2 * node + 1, capacity)]
    )


@pytest.mark.parametrize("capacity", [2, 3, 5, 8, 13, 100])
def test_finds_what_a_running_sum_finds(capacity):
    generator, nodes, priorities = np.random.default_rng(capacity), tree.new_tree(capacity), np.zeros(capacity)
    order = np.array(leaves_in_order(1, capacity))
    for _ in range(200):
        slot = generator.integers(capacity)
        priorities[slot] = generator.choice([0, generator.exponential()])
        tree.set_priority(nodes, slot, priorities[slot], False)
        if priorities.any():
            uniforms = generator.random(7)
            points = (np.arange(7) + uniforms) / 7 * priorities.sum()
            expected = order[np.searchsorted(priorities[order].cumsum(), points, side="right")]
            assert np.array_equal(tree.find_stratified(nodes, uniforms), expected)


@pytest.mark.parametrize("uniform", [0.0, 1.0])
def test_the_very_ends_never_land_on_an_empty_leaf(uniform):
    nodes = tree.new_tree(16)
    for slot, priority in {3: 0.1, 4: 0.2, 9: 0.3}.items():
        tree.set_priority(nodes, slot, priority, True)
    assert set(tree.find_stratified(nodes, np.full(3, uniform))) <= {3, 4, 9}


def test_a_huge_priority_leaves_no_rounding_behind():
    nodes = tree.new_tree(5)
    for slot, priority in [(0, 1e-4), (1, 1e18), (1, 0.0)]:
        tree.set_priority(nodes, slot, priority, True)
    assert nodes[tree.ROOT].tolist() == [1e-4, 1e-4]
