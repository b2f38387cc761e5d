"""The largest spaces that are taken. A larger one is refused before anything is built for it."""

import math

from gymnasium import spaces

from rainbow.errors import BadInput

_MOST_DEPTH = 32
_MOST_PARTS = 1_024
_MOST_VALUES = 30_000_000
_MOST_ACTIONS = 100_000


def check_spaces(observations: spaces.Space, actions: spaces.Space) -> None:
    values = sum(math.prod(each.shape or ()) for each in _parts(observations, "observations"))
    if values > _MOST_VALUES:
        raise BadInput(f"an observation has {values:,} values, and the limit is {_MOST_VALUES:,}")
    for each in _parts(actions, "actions"):
        if isinstance(each, spaces.Discrete) and each.n > _MOST_ACTIONS:
            raise BadInput(f"there are {int(each.n):,} actions, and the limit is {_MOST_ACTIONS:,}")


def _parts(space: spaces.Space, name: str) -> list[spaces.Space]:
    """Those within all Dicts and Tuples."""
    level, parts = [space], []
    for _ in range(_MOST_DEPTH + 1):
        parts += [each for each in level if not isinstance(each, spaces.Dict | spaces.Tuple)]
        level = [part for each in level for part in _within(each)]
        if len(parts) + len(level) > _MOST_PARTS:
            raise BadInput(f"the {name} have more than the limit of {_MOST_PARTS:,} parts; join some into one array")
    if level:
        raise BadInput(f"the {name} are nested more than {_MOST_DEPTH} deep, which is the limit")
    return parts


def _within(space: spaces.Space) -> list[spaces.Space]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else []
