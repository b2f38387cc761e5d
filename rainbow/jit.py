"""How Numba compiles our kernels."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core.registry import cpu_target

from rainbow.digests import digest

# The CPU that Numba compiles for: the host, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES names another.
_TRIPLE, _CPU_NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_CPU_DIGEST = digest(f"{_TRIPLE} {_CPU_NAME} {_FEATURES}")[:8]


def target_has(feature: str) -> bool:
    """A constant in a cached kernel may depend on this, but never on the host: other hosts may load that kernel."""
    return f"+{feature}" in _FEATURES.split(",")


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """`njit`, with a cache for each kind of CPU, wherever one can be written."""

    def decorate(function: Callable) -> Any:
        # Numba names its cache files after the function, and numbers them without a lock. Two kinds of CPU that
        # compile at once on a shared file system could take the same number, and then load each other's code.
        function.__qualname__ += f"_{_CPU_DIGEST}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, with no home folder either: compile at each start
            return njit(**options)(function)

    return decorate
