"""Leading a greedy policy out of a loop.

Where the same move from the same frame always has the same outcome, a greedy policy that comes back to a frame goes
round for ever, as on a blocked move in 2048. Training's exploration leads it out, and so must playing.
"""

from typing import NamedTuple

import numpy as np

_MOST_ROUNDS = 4  # through a frame's actions. If none leads out, the loop is the policy's choice after all


class Loops(NamedTuple):
    """What training found out about a task."""

    least_value: float  # an action with a lower Q-value promises less than staying in a loop would pay
    only_standstills: bool  # longer loops may end by themselves
    ignored_bytes: list[int]  # of a frame, such as a clock's, which tell nothing of whether a move had an effect


class LoopBreaker:
    """For one episode."""

    def __init__(self, loops: Loops) -> None:
        self._loops = loops
        self._tries: dict[int, np.ndarray] = {}  # of each action, by frame

    def choose(self, frame: np.ndarray, q_values: np.ndarray) -> int:
        """The best of the actions that were tried least from this frame. A forbidden action's value is −∞."""
        key = hash(np.delete(frame.reshape(-1).view(np.uint8), self._loops.ignored_bytes).tobytes())
        if key not in self._tries:
            if self._loops.only_standstills:
                self._tries.clear()
            self._tries[key] = np.zeros(len(q_values), np.uint8)
        tries, candidates = self._tries[key], q_values > self._loops.least_value
        fewest = tries.min(initial=_MOST_ROUNDS, where=candidates)
        if fewest == _MOST_ROUNDS:
            return int(q_values.argmax())
        action = int(np.where(candidates & (tries == fewest), q_values, -np.inf).argmax())
        tries[action] += 1
        return action
