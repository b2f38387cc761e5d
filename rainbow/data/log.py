"""A log of decisions as it was written, with one episode after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MOST_ROWS = 20_000_000


class Log(NamedTuple):
    """Each array has a row for each step. An episode's last row is only a state, unless it is `terminated`."""

    observations: Any  # a table's: float64 [rows, columns]; otherwise arrays, which may be within dicts and tuples
    actions: np.ndarray  # places in `distinct_actions`, or NO_ACTION
    distinct_actions: list[Any]  # numbers, lists of numbers, or words
    rewards: np.ndarray
    terminated: np.ndarray
    is_last: np.ndarray
    place: Callable[[int], str]  # of a row, for a message
    columns: list[str] | None = None  # a table's that hold the observation
    are_columns_chosen: bool = False  # by the user, in the environment's order
    space: Any = None  # of the observations, if the log says

    @property
    def is_step(self) -> np.ndarray:
        return self.terminated | ~self.is_last
