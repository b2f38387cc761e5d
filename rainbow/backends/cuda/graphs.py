"""Capturing a piece of GPU work as a CUDA graph."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_WARM_UP_CALLS = 3

Work = Callable[[], Tensor]


def capture(work: Work) -> Work:
    """`work` as a graph. Every replay overwrites the one tensor that it returns. Capturing runs `work` for real."""
    main_stream, side_stream = torch.cuda.current_stream(), torch.cuda.Stream()
    side_stream.wait_stream(main_stream)
    graph = torch.cuda.CUDAGraph()
    try:
        # This block restores the main stream. `torch.cuda.graph` does not, after a CUDA error.
        with torch.cuda.stream(side_stream):
            for _ in range(_WARM_UP_CALLS):
                work()
            with _no_garbage_collection(), torch.cuda.graph(graph, stream=side_stream):
                output = work()
    finally:
        main_stream.wait_stream(side_stream)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Collects first. Freeing an old graph during a capture would break the new one."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
