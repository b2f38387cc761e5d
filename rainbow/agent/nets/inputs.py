"""From stacks of stored frames to what a torso takes: one float32 tensor, or a dict of them for Dict observations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rainbow.layout import Input, Layout

Inputs = Any  # a Tensor, or a dict of them by key
InputShape = Any  # likewise, of tuples


def each_input(function: Callable[..., Any], *inputs: Inputs) -> Inputs:
    if isinstance(inputs[0], dict):
        return {key: function(*(each[key] for each in inputs)) for key in inputs[0]}
    return function(*inputs)


def by_key(layout: Layout, values: list[Any]) -> Inputs:
    """`values` has one for each input."""
    return {each.key: value for each, value in zip(layout.inputs, values, strict=True)} if layout.is_dict else values[0]


def unpack(layout: Layout, stacks: Tensor) -> list[Tensor]:
    """[batch, history, *frame_shape] → [batch, history, *shape] for each input, in its own type"""
    if not layout.is_packed:
        return [stacks]
    tensors, start = [], 0
    for index, each in enumerate(layout.inputs):
        end = start + layout.record[index].itemsize
        aligned = stacks[:, :, start:end].clone(memory_format=torch.contiguous_format)
        tensors.append(aligned.view(getattr(torch, each.dtype)).unflatten(2, each.shape))
        start = end
    return tensors


def as_seen(each: Input, stacks: Tensor, for_built_in_torso: bool) -> Tensor:
    """[batch, history, *shape] → float32 [batch, *seen_shape], with an image in [0, 1]"""
    if each.kind == "vector":
        return stacks
    planes = (stacks.movedim(-1, -3) if each.channels_last else stacks).flatten(1, -3)
    if each.kind == "grid":
        return planes.float() if for_built_in_torso else planes.float().contiguous()
    if for_built_in_torso:  # channels last, like its weights, or each pass would rearrange floats
        return (torch.stack(planes.unbind(1), -1) / 255).movedim(-1, 1)
    return planes.contiguous() / 255
