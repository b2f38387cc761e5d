"""One binary tree that holds the sum of the priorities and the largest measured one.

It is a float64 array [2 × capacity, 2]: node i has the children 2i and 2i + 1, and slot s is node capacity + s.
That works for any capacity. Parents are recomputed from their children, so rounding never builds up.
"""

import numpy as np

from rainbow.jit import compiled

SUM, MEASURED = 0, 1
ROOT = 1


def new_tree(capacity: int) -> np.ndarray:
    return np.zeros((2 * capacity, 2))


def leaves(tree: np.ndarray) -> np.ndarray:
    return tree[len(tree) // 2 :]


@compiled(inline="always")
def _recompute(tree: np.ndarray, node: int) -> None:
    tree[node, SUM] = tree[2 * node, SUM] + tree[2 * node + 1, SUM]
    tree[node, MEASURED] = max(tree[2 * node, MEASURED], tree[2 * node + 1, MEASURED])


@compiled()
def set_priority(tree: np.ndarray, slot: int, priority: float, measured: bool) -> None:
    node = len(tree) // 2 + slot
    tree[node, SUM] = priority
    tree[node, MEASURED] = priority if measured else 0.0
    while node > ROOT:
        node //= 2
        _recompute(tree, node)


@compiled()
def rebuild(tree: np.ndarray) -> None:
    for node in range(len(tree) // 2 - 1, 0, -1):
        _recompute(tree, node)


@compiled()
def find_stratified(tree: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """One slot from each of len(uniforms) equal shares of the total priority. No slot found has priority 0."""
    capacity, count = len(tree) // 2, len(uniforms)
    remaining = (np.arange(count) + uniforms) * (tree[ROOT, SUM] / count)
    nodes = np.full(count, ROOT)
    descending = True
    while descending:  # level by level, so that the cache misses of a large tree overlap
        descending = False
        for index in range(count):
            if nodes[index] < capacity:
                left = 2 * nodes[index]
                # Rounding can point past the last positive leaf, so an empty child is never entered.
                go_right = (remaining[index] >= tree[left, SUM]) & (tree[left + 1, SUM] > 0)
                remaining[index] -= tree[left, SUM] * go_right
                nodes[index] = left + go_right
                descending = True
    return nodes - capacity


@compiled()
def entry_priority(tree: np.ndarray) -> float:
    """The largest measured priority. Inherited ones do not count, or the maximum would never fall."""
    return tree[ROOT, MEASURED] if tree[ROOT, MEASURED] > 0 else 1.0
