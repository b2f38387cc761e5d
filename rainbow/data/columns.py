"""From a table's columns to an environment's observations."""

import math
import re
from itertools import permutations
from typing import Any

import numpy as np
from gymnasium import spaces

from rainbow.data.log import Log
from rainbow.data.tables import listed
from rainbow.envs.reading import is_text
from rainbow.errors import BadInput
from rainbow.settings.names import name_key

_REMEDY = "list them in the environment's order, with --columns observation=A,B,…"


def as_observations(log: Log, space: spaces.Space, trial_ranges: tuple[tuple[float, float], ...], name: str) -> Any:
    """A batch of them. A code, such as a Discrete's, takes one column. `name` is the log's."""
    assert log.columns
    if len(log.columns) != _width(space):
        raise BadInput(
            f"{name} has {len(log.columns)} column(s) for the observation ({listed(log.columns)}), "
            f"and the environment's has {_width(space)} number(s); {_REMEDY}"
        )
    if log.are_columns_chosen:
        return _split(space, log.observations)
    if isinstance(space, spaces.Dict):
        return _split(space, log.observations[:, _in_order_of_keys(log.columns, space, name)])
    _check_order(log, trial_ranges, name)
    return _split(space, log.observations)


def _width(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_width, _parts(space)))
    return 0 if is_text(space) else math.prod(space.shape or ())


def _parts(space: spaces.Dict | spaces.Tuple) -> list[spaces.Space]:
    return list(space.values() if isinstance(space, spaces.Dict) else space)


def _split(space: spaces.Space, matrix: np.ndarray) -> Any:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return None if is_text(space) else matrix.reshape(len(matrix), *(space.shape or ()))
    edges = np.cumsum([_width(each) for each in _parts(space)])[:-1]
    parts = tuple(map(_split, _parts(space), np.split(matrix, edges, 1)))
    return dict(zip(space, parts, strict=True)) if isinstance(space, spaces.Dict) else parts


def _in_order_of_keys(columns: list[str], space: spaces.Dict, name: str) -> list[int]:
    """Gymnasium sorts a Dict's keys, so a column is known by its title: the key, or such as key_0 or key.x."""
    keys = sorted(space, key=lambda key: -len(str(key)))
    owners: list[Any] = [
        next(
            (key for key in keys if re.fullmatch(rf"{re.escape(name_key(str(key)))}([\W\d_].*)?", name_key(title))),
            None,
        )
        for title in columns
    ]
    for key, part in space.items():
        if owners.count(key) != _width(part):
            raise BadInput(
                f"{name} has {owners.count(key)} column(s) named after the observation's key {key!r}, which holds "
                f"{_width(part)} number(s); rename them, or {_REMEDY} (its keys go {listed(list(map(str, space)))})"
            )
    return sorted(range(len(columns)), key=lambda place: list(space).index(owners[place]))


def _check_order(log: Log, trial_ranges: tuple[tuple[float, float], ...], name: str) -> None:
    """A column that shares no value with its place in a trial, but does with another such place, is out of order."""
    assert log.columns
    lows, highs = log.observations.min(0), log.observations.max(0)

    def fits(column: int, place: int) -> bool:
        low, high = trial_ranges[place]
        return lows[column] <= high + 1e-6 * abs(high) and low - 1e-6 * abs(low) <= highs[column]

    strays = [place for place in range(len(trial_ranges)) if not fits(place, place)]
    for column, place in permutations(strays, 2):
        if fits(column, place) and any(fits(other, column) for other in range(len(lows))):
            low, high = trial_ranges[column]
            raise BadInput(
                f"{name}: the column {log.columns[column]} goes from {lows[column]:g} to {highs[column]:g}, and the "
                f"environment's observation[{column}] from {low:g} to {high:g}; {_REMEDY}"
            )
