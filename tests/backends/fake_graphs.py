"""CUDA graphs on a CPU. As on a GPU, a replay runs no Python: only the recorded operations, on the recorded memory."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

SYNCS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "is_nonzero", "equal", "lift_fresh")


class Graph(TorchDispatchMode):
    """Records each operation with its tensors and scalars, and rejects those that a graph cannot hold."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        dtypes = {each.dtype for each in tensors_in((args, kwargs))}
        assert not name.startswith(SYNCS), f"{name} needs the host"
        assert not (name.startswith("index") and torch.bool in dtypes), "a mask needs the host"
        assert torch.float64 not in dtypes, f"{name} has float64 from the host"
        assert kwargs.get("generator") is None, f"{name} has a generator of its own, which only the host can advance"
        inputs = aliases((args, kwargs))
        result = operation(*args, **kwargs)
        if not operation.is_view:  # a view is no kernel: it only names memory
            self.calls.append((operation, *inputs, tensors_in(aliases(result))))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, outputs in self.calls:
            if torch.Tag.inplace_view not in operation.tags:
                for output, value in zip(outputs, tensors_in(operation(*args, **kwargs)), strict=True):
                    output.copy_(value)

    def outline(self):
        """Each operation with its scalars, and the shapes of its tensors."""
        return [
            (operation.overloadpacket.__name__, str(tree_map_only(torch.Tensor, torch.Tensor.size, (args, kwargs))))
            for operation, args, kwargs, _ in self.calls
        ]


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def aliases(tree):
    """The same memory, whatever is later done to the Python objects."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


class Stream:
    def wait_stream(self, other):
        pass


class FakeCuda:
    """Stands in for the part of `torch.cuda` that a capture uses."""

    def __init__(self, monkeypatch):
        self.current = Stream()
        self.error = None  # set it, and each capture ends in that CUDA error
        parts = {"Stream": Stream, "CUDAGraph": Graph, "stream": self.stream, "graph": self.graph}
        for name, part in (parts | {"current_stream": lambda: self.current}).items():
            monkeypatch.setattr(torch.cuda, name, part)

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, stream):
        before, self.current = self.current, stream
        with graph:
            yield
        if self.error:
            raise self.error  # as in torch, before the stream is restored
        self.current = before
