"""Which transitions can be sampled, and what their n-step windows hold.

A transition's id counts the transitions added before it, and its slot is id % capacity. The same environment's
next transition is id + num_envs. The invariant: a priority is positive only while the transition's whole window,
from the oldest frame of its stack to the frame that it bootstraps from, is in the replay.
"""

import numpy as np

from rainbow.jit import compiled
from rainbow.replay.tree import SUM, entry_priority, find_stratified, set_priority

GOES_ON, ENDS_RETURN, CUT_SHORT = 0, 1, 2
VOID = 3  # a step between two episodes, which only keeps its environment in time with the others
NO_FRAME = -1  # stands for a frame of zeros
LEAST_LOSS = 1e-8  # keeps a perfectly predicted transition sampleable
ROUNDING = 1e-4  # a loss further below zero than this is a fault

# `earlier_frames`: how many frames of this game precede the transition's own in its stack.
TRANSITION = np.dtype([("action", "i4"), ("reward", "f4"), ("ending", "u1"), ("earlier_frames", "u1")], align=True)
# `open_windows`: how many of the newest transitions still wait for the end of their window.
STREAM = np.dtype([("earlier_frames", "i8"), ("open_windows", "i8")])


@compiled()
def append(
    transitions: np.ndarray,
    streams: np.ndarray,
    tree: np.ndarray,
    first_id: int,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    life_lost: np.ndarray,
    void: np.ndarray,
    history: int,
    n_step: int,
) -> None:
    capacity, num_envs = len(transitions), len(streams)
    for old_id in range(max(0, first_id - capacity), first_id + num_envs - capacity):
        for later in range(history):  # the transition that is overwritten, and those with its frame in their stack
            slot = (old_id + later * num_envs) % capacity
            if transitions[slot].earlier_frames >= later and tree[capacity + slot, SUM] > 0:
                set_priority(tree, slot, 0.0, False)

    priority = entry_priority(tree)
    for env in range(num_envs):
        new_id, stream = first_id + env, streams[env]
        new = transitions[new_id % capacity]
        new.action, new.reward, new.earlier_frames = actions[env], rewards[env], stream.earlier_frames
        if void[env]:  # with the reward before it, so that it is no outlier among the rewards
            new.ending, new.reward = VOID, transitions[(new_id - num_envs) % capacity].reward
            continue
        new.ending = ENDS_RETURN if terminated[env] or life_lost[env] else CUT_SHORT if truncated[env] else GOES_ON
        game_over = terminated[env] or truncated[env]
        stream.earlier_frames = 0 if game_over else min(stream.earlier_frames + 1, history - 1)

        stream.open_windows += 1
        while stream.open_windows > (n_step if new.ending == GOES_ON else 0):
            stream.open_windows -= 1
            set_priority(tree, (new_id - stream.open_windows * num_envs) % capacity, priority, False)


@compiled()
def append_in_turn(
    transitions: np.ndarray,
    streams: np.ndarray,
    tree: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    history: int,
    n_step: int,
) -> None:
    """The first steps of a single environment."""
    never = np.zeros(1, np.bool_)
    for step in range(len(actions)):
        one = slice(step, step + 1)
        ends = terminated[one], truncated[one], never, never
        append(transitions, streams, tree, step, actions[one], rewards[one], *ends, history, n_step)


@compiled()
def draw(tree: np.ndarray, uniforms: np.ndarray, added: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """Ids in proportion to priority, and their importance weights (N·P)^−β over the largest among them."""
    capacity = len(tree) // 2
    slots = find_stratified(tree, uniforms)
    priorities = tree[capacity:, SUM][slots]
    weights = (priorities.min() / priorities) ** beta
    return added - 1 - (added - 1 - slots) % capacity, weights.astype(np.float32)


@compiled()
def read(
    transitions: np.ndarray,
    ids: np.ndarray,
    num_envs: int,
    history: int,
    n_step: int,
    discount: float,
    reward_offset: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[tuple[int, int]]]:
    """Actions, returns, discounts, the frame ids of both stacks [2, batch, history], and for each window that
    was cut short, its row and the id of the transition whose final frame ends the second stack."""
    capacity, count = len(transitions), len(ids)
    actions = np.empty(count, np.int64)
    returns, discounts = np.empty(count, np.float32), np.empty(count, np.float32)
    frame_ids = np.full((2, count, history), NO_FRAME)
    cut_short = []
    for row in range(count):
        first = transitions[ids[row] % capacity]
        total, weight, last_id, last = 0.0, 1.0, ids[row], first
        for offset in range(n_step):
            last_id = ids[row] + offset * num_envs
            last = transitions[last_id % capacity]
            total += weight * (last.reward - reward_offset)
            weight *= discount
            if last.ending != GOES_ON:
                break
        actions[row], returns[row] = first.action, total
        discounts[row] = 0.0 if last.ending == ENDS_RETURN else weight

        for back in range(first.earlier_frames + 1):
            frame_ids[0, row, history - 1 - back] = ids[row] - back * num_envs
        if last.ending != ENDS_RETURN:
            for back in range(min(last.earlier_frames + 1, history - 1)):
                frame_ids[1, row, history - 2 - back] = last_id - back * num_envs
        if last.ending == GOES_ON:
            frame_ids[1, row, history - 1] = last_id + num_envs
        elif last.ending == CUT_SHORT:
            cut_short.append((row, last_id))
    return actions, returns, discounts, frame_ids, cut_short


@compiled()
def known_steps(
    transitions: np.ndarray, tree: np.ndarray, ids: np.ndarray, num_envs: int, n_step: int, steps: int
) -> np.ndarray:
    """bool [batch, steps]: which steps from each sampled transition on are of its life, with a stored outcome.

    Within the sample's own window they are. Beyond it, a step is known if the window that ends on it can be sampled.
    """
    capacity = len(transitions)
    known = np.zeros((len(ids), steps), np.bool_)
    for row in range(len(ids)):
        for offset in range(steps):
            window_id = ids[row] + max(0, offset - n_step + 1) * num_envs
            if tree[capacity + window_id % capacity, SUM] == 0:
                break
            known[row, offset] = True
            if transitions[(ids[row] + offset * num_envs) % capacity].ending != GOES_ON:
                break
    return known


@compiled()
def rescore(tree: np.ndarray, ids: np.ndarray, losses: np.ndarray, added: int, exponent: float) -> int:
    """Set the priorities of those still sampleable. With a bad id or loss, change nothing and return its index."""
    capacity = len(tree) // 2
    priorities = np.maximum(losses, LEAST_LOSS) ** exponent
    for index in range(len(ids)):
        summable = np.isfinite(losses[index]) and np.isfinite(priorities[index] * capacity)
        if not (0 <= ids[index] < added and summable and losses[index] >= -ROUNDING):
            return index
    for index in range(len(ids)):
        slot = ids[index] % capacity
        if ids[index] >= added - capacity and tree[capacity + slot, SUM] > 0:
            set_priority(tree, slot, priorities[index], True)
    return -1
