"""Between a module's tensors and the arrays that are stored, or another module's."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rainbow.archive import Arrays
from rainbow.errors import BadInput


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """On a CPU, these are views of the live tensors."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


@torch.no_grad()
def copy_arrays(arrays: Arrays, tensors: Mapping[str, Tensor], mismatch: str) -> None:
    """In place, as the fast backends hold the tensors' addresses. `mismatch` opens the error if they do not fit."""
    check_shapes(arrays, tensors, mismatch)
    for name, array in arrays.items():
        tensors[name].copy_(torch.from_numpy(array))


def move_toward(module: nn.Module, leader: nn.Module, share: float) -> None:
    """In place. What cannot move part of the way, such as a count, is copied."""
    if share == 1:
        module.load_state_dict(leader.state_dict())
        return
    # By address, as a tensor that two layers share must move only once.
    pairs = zip(module.state_dict().values(), leader.state_dict().values(), strict=True)
    floats = []
    for tensor, goal in {tensor.data_ptr(): (tensor, goal) for tensor, goal in pairs}.values():
        if tensor.is_floating_point():
            floats.append((tensor, goal))
        else:
            tensor.copy_(goal)
    torch._foreach_lerp_(*zip(*floats, strict=True), share)  # type: ignore[call-overload]  # one kernel on a GPU


def check_shapes(arrays: Arrays, tensors: Mapping[str, Tensor], mismatch: str) -> None:
    stored = {name: list(array.shape) for name, array in arrays.items()}
    wanted = {name: list(tensor.shape) for name, tensor in tensors.items()}
    # Format version 1 stored no support. Only torch can make it bit for bit, so the one just built stands.
    stored = {name: shape for name, shape in wanted.items() if name.endswith("q_head.support")} | stored
    for name in wanted | stored:
        if stored.get(name) != wanted.get(name):
            raise BadInput(
                f"{mismatch}: {name} is {stored.get(name, 'missing')} in the file, "
                f"and {wanted.get(name, 'absent')} in the code"
            )
