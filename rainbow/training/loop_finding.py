"""Whether a task has loops that a greedy policy would never leave, judged on the newest part of the replay."""

import numpy as np

from rainbow.agent.loops import Loops
from rainbow.agent.network import Network
from rainbow.jit import compiled
from rainbow.layout import PREVIOUS, Layout
from rainbow.replay import ReplayMemory
from rainbow.replay.windows import ENDS_RETURN, GOES_ON

_MOST_STEPS, _MOST_BYTES = 200_000, 50_000_000
_NEARLY_ALWAYS = 0.99
_ENOUGH_REPEATS = 20
_MARGIN = 0.05  # of the value range, for the error of a Q-value
_REPEATS, _SURPRISES, _BEST_REWARD, _ENDINGS = range(4)
_ALL_LOOPS, _STANDSTILLS = range(2)


def find_loops(replay: ReplayMemory, network: Network, discount: float, reward_offset: float) -> Loops | None:
    """None if hardly a move was repeated from one frame, or if even a move that changed nothing may yet do so."""
    layout = network.layout
    frame_bytes = int(np.prod(layout.frame_shape)) * layout.frame_dtype.itemsize
    ids, steps = replay.newest(min(_MOST_STEPS, _MOST_BYTES // frame_bytes))
    frames, steps = replay.frames_of(ids.reshape(-1, replay.num_envs)), steps.reshape(-1, replay.num_envs)
    rows = frames.reshape(*steps.shape, -1).view(np.uint8)

    ignored = _bytes_of(layout, [np.full(each.shape, each.key == PREVIOUS) for each in layout.inputs])
    found = _repeats(_keys(rows, ignored), steps)
    if found[_ALL_LOOPS, _REPEATS] < _ENOUGH_REPEATS and (restless := _restless_bytes(layout, frames, steps)).any():
        keys = _keys(rows, ignored := ignored | restless)
        found = _repeats(keys, steps) if keys.min() < keys.max() else found
    certain = np.flatnonzero((found[:, _REPEATS] >= _ENOUGH_REPEATS) & (found[:, _SURPRISES] == 0))
    if not len(certain):
        return None

    _, _, best_reward, endings = found[certain[0]]
    value = (best_reward - reward_offset) / max(1 - discount, 1 / _MOST_STEPS)
    value = max(value, 0) if endings else value  # a loop's costs do not go on for ever
    first, last = network.head_range
    value -= _MARGIN * (last - first) * (network.value_scale.scale.item() if network.value_scale else 1)
    if best_reward == steps["reward"].min() == 0 and not endings:  # nothing pays less, whatever the Q-values say
        value = np.finfo(np.float32).min
    return Loops(float(value), bool(certain[0] == _STANDSTILLS), ignored.nonzero()[0].tolist())


def _restless_bytes(layout: Layout, frames: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Of the features of vectors that change on nearly every step."""
    goes_on, chosen = steps["ending"][:-1] == GOES_ON, []
    for each, values in zip(layout.inputs, layout.unpack(frames), strict=True):
        changes = (values[1:] != values[:-1])[goes_on].sum(0) if each.kind == "vector" else np.zeros(each.shape)
        chosen.append(changes > _NEARLY_ALWAYS * goes_on.sum())
    return _bytes_of(layout, chosen)


def _bytes_of(layout: Layout, chosen: list[np.ndarray]) -> np.ndarray:
    """bool [frame's bytes], from a bool for each value of each input"""
    sizes = [np.dtype(each.dtype).itemsize for each in layout.inputs]
    return np.concatenate([*map(np.repeat, chosen, sizes), np.zeros(layout.mask_size, bool)])


@compiled()
def _keys(rows: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """A hash of each frame."""
    factors = np.cumprod(np.full(len(ignored), 0x9E3779B97F4A7C15, np.uint64)) * (~ignored).astype(np.uint64)
    keys = np.zeros(rows.shape[:2], np.uint64)
    for step, env in np.ndindex(keys.shape):
        key, row = np.uint64(0), rows[step, env]
        for place in range(len(row)):
            key += factors[place] * np.uint64(row[place])
        keys[step, env] = key
    return keys


@compiled()
def _repeats(keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Of the moves that an episode made again from the same frame: a row for all, and one for those made at once.

    A row has their number, how many had another outcome than before, the best mean reward of the steps in between,
    and how many ended the episode.
    """
    found = np.zeros((2, 4))
    found[:, _BEST_REWARD] = -np.inf
    for env in range(keys.shape[1]):
        made = {(keys[0, env], steps[0, env].action): (0, 0.0)}  # when, and the rewards until then
        made.clear()
        total = 0.0
        for now in range(len(keys) - 1):
            step = steps[now, env]
            move = keys[now, env], step.action
            if move in made:
                then, earlier_total = made[move]
                differs = keys[now + 1, env] != keys[then + 1, env] or step.reward != steps[then, env].reward
                for row in found[: 1 + (now - then == 1)]:
                    row[_REPEATS] += 1
                    row[_SURPRISES] += step.ending == GOES_ON and differs
                    row[_BEST_REWARD] = max(row[_BEST_REWARD], (total - earlier_total) / (now - then))
                    row[_ENDINGS] += step.ending == ENDS_RETURN
            made[move] = now, total
            total += step.reward
            if step.ending != GOES_ON:
                made.clear()
    return found
