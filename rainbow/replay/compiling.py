"""How Numba compiles our kernels."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """`njit`, with a cache wherever one can be written."""

    def decorate(function: Callable) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, with no home folder either: compile at each start
            return njit(**options)(function)

    return decorate
