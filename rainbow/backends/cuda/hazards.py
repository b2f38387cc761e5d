"""Whether a user's parts can run in a CUDA graph, which repeats the same operations on the same memory."""

import pickle
import random
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rainbow.agent.batches import TensorBatch, dummy_batch, to_tensors
from rainbow.agent.learner import Learner
from rainbow.agent.seeding import seeded
from rainbow.backends.cuda.python_values import changed_value, is_library_file, python_values

_TRACES, _SAMPLES = 3, 7
_READS_VALUES = ("item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__int__", "__float__", "__index__")


class _Hazard(Exception):
    def __init__(self, operation: str, fault: str) -> None:
        super().__init__(f"{operation}{_users_line()} {fault}")


class _Call(NamedTuple):
    operation: str
    line: str
    arguments: str  # with a tensor's shape in its place
    lasting: list[int]  # the addresses of the tensors that it reads, and that this trace did not make


def graph_hazard(learner: Learner) -> str:
    """What rules graphs out, or nothing. It traces a few updates, so give it a learner that no run needs."""
    generator = np.random.default_rng(0)

    def new_batch() -> TensorBatch:
        return to_tensors(
            *dummy_batch(learner.online, _SAMPLES, learner.extras.future_steps, generator), learner.device
        )

    with seeded(0, learner.device):
        batch, traces = new_batch(), []
        _loss_and_actions(learner, batch)  # which may set things up
        values, draws = python_values(learner), _python_generators()
        try:
            for _ in range(_TRACES):
                for tensor, other in zip(batch, new_batch(), strict=True):
                    if tensor is not None and other is not None:
                        tensor.copy_(other)
                with _failing_on_a_wait(learner.device), _NoReadingBack(), _Trace(learner.device) as trace:
                    _loss_and_actions(learner, batch)
                traces.append(trace)
        except _Hazard as hazard:
            return str(hazard)
        if difference := next(filter(None, (_difference(traces[0].calls, each.calls) for each in traces[1:])), ""):
            return difference
        if draws != _python_generators():
            return "a part draws from NumPy's or Python's random numbers, which a graph would freeze"
    name = changed_value(values, python_values(learner))
    return name and f"{name} changes in Python, where a graph would freeze it"


def _loss_and_actions(learner: Learner, batch: TensorBatch) -> None:
    learner.greedy_actions(batch.obs)
    learner.find_gradients(batch)


def _difference(first: list[_Call], second: list[_Call]) -> str:
    for one, other in zip(first, second, strict=False):
        if one.operation != other.operation:
            return f"{one.operation}{one.line} runs in some updates only"
        if one.arguments != other.arguments:
            return f"{one.operation}{one.line} takes a number from Python that changes, which a graph would freeze"
        if one.lasting != other.lasting:
            return f"{one.operation}{one.line} reads a tensor that each update replaces; change it in place"
    return "" if len(first) == len(second) else "some updates have more operations than others"


class _NoReadingBack(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", "")) in _READS_VALUES:
            raise _Hazard(name.strip("_") + "()", "brings a tensor's values to Python")
        return function(*args, **kwargs or {})


class _Trace(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.calls: list[_Call] = []
        self._made: set[int] = set()
        self._storages: list[torch.UntypedStorage] = []  # kept, so that no address is used twice

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        inputs = _tensors_in((args, kwargs))
        if fault := _fault(operation, args, kwargs):
            raise _Hazard(name, fault)
        try:
            result = operation(*args, **kwargs)
        except RuntimeError:  # it has run before, so this is `_failing_on_a_wait`
            raise _Hazard(name, "waits for the GPU") from None
        outputs = _tensors_in(result)
        elsewhere = [each.device.type != self._device.type for each in outputs]
        is_upload = name in ("_to_copy", "copy_") and any(each.device.type != self._device.type for each in inputs)
        if is_upload or (outputs and all(elsewhere)):
            raise _Hazard(name, "works on a tensor that is not on the GPU")

        read = [_address(each) for each in inputs]
        arguments = str(tree_map_only(Tensor, Tensor.size, (args, kwargs)))
        self.calls.append(_Call(name, _users_line(), arguments, [each for each in read if each not in self._made]))
        self._made.update({_address(each) for each in outputs} - set(read))
        self._storages += [each.untyped_storage() for each in (*inputs, *outputs)]
        return result


def _fault(operation: Any, args: Any, kwargs: dict[str, Any]) -> str:
    name = operation.overloadpacket.__name__
    if name.startswith("index") and name != "index_select":
        is_masked = any(each.dtype in (torch.bool, torch.uint8) for each in _tensors_in(args[1:2]))
        return "picks by a mask, so the result's size varies; use torch.where" if is_masked else ""
    if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
        return "needs a tensor's values in Python"
    if name == "lift_fresh":
        return "makes a tensor from Python's data; make it once, as a buffer"
    if any(isinstance(each, torch.Generator) for each in tree_leaves((args, kwargs))):
        return "has a generator of its own, which a graph cannot advance"
    return ""


@contextmanager
def _failing_on_a_wait(device: torch.device) -> Iterator[None]:
    """Some kernels wait within themselves, as a matrix inverse does to check its result."""
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _users_line() -> str:
    """The innermost of the calls under way that is in a user's part."""
    for frame, line in traceback.walk_stack(None):
        if frame.f_code is _loss_and_actions.__code__:
            break
        if not is_library_file(frame.f_code.co_filename):
            return f" at {Path(frame.f_code.co_filename).name}:{line}"
    return ""


def _python_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
