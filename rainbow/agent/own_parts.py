"""Making a module with a user's function, and checking what it gives."""

import copy

import torch
from torch import Tensor, nn

from rainbow.agent.nets.inputs import InputShape, each_input
from rainbow.errors import BadInput
from rainbow.settings.parts import Part


def make_module(part: Part, *arguments: object) -> nn.Module:
    """A copy of what the function returns, so that a module that it hands out every time is never trained."""
    if isinstance(part.function, nn.Module):
        raise BadInput("give a function that returns the module, not the module itself")
    module = part.function(*arguments)
    if not isinstance(module, nn.Module):
        raise BadInput(f"it must return a torch.nn.Module, but it gave {describe_value(module)}")
    # Pieces of the network that the module holds on to must stay the network's own.
    networks = [each for each in arguments if isinstance(each, nn.Module)]
    shared = [piece for each in networks for piece in (*each.modules(), *each.parameters())]
    return copy.deepcopy(module, memo={id(each): each for each in shared})


def check_output(output: object, shape: InputShape, giver: str = "it") -> None:
    """A tensor of another shape might be broadcast, and give wrong numbers without a word."""
    if isinstance(shape, dict):
        if not (isinstance(output, dict) and list(output) == list(shape)):
            raise BadInput(f"it must give a dict with the keys {list(shape)}, but it gave {describe_value(output)}")
        each_input(check_output, output, shape)
    elif not (isinstance(output, Tensor) and output.dtype == torch.float32 and output.shape == shape):
        raise BadInput(f"{giver} must give float32 {list(shape)}, but it gave {describe_value(output)}")


def describe_value(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
