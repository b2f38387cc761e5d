"""DrQ's changes to images (Kostrikov et al. 2020). Each stack gets its own draw, which all its frames share."""

import torch
from torch import Tensor, nn

from rainbow.agent.nets.inputs import Inputs
from rainbow.errors import BadInput
from rainbow.layout import Layout

AUGMENTATIONS = ("shift", "intensity", "shift-intensity")
INTENSITY_SCALE = 0.05


def draw_offsets(count: int, most_pixels: int, device: torch.device | None = None) -> Tensor:
    return torch.randint(-most_pixels, most_pixels + 1, (count,), device=device)


def shift(images: Tensor, most_pixels: int) -> Tensor:
    """Move each of [batch, planes, height, width] by a few pixels, and fill the gap by repeating the edge."""
    for axis in (2, 3):
        side, shape = images.shape[axis], [len(images), 1, 1, 1]
        shape[axis] = side
        offsets = draw_offsets(len(images), most_pixels, images.device)[:, None]
        sources = (torch.arange(side, device=images.device) + offsets).clamp(0, side - 1)
        images = images.gather(axis, sources.view(shape).expand_as(images))
    return images


def intensity(images: Tensor) -> Tensor:
    normals = torch.randn(len(images), 1, 1, 1, device=images.device)
    return images * (1 + INTENSITY_SCALE * normals.clamp(-2, 2))


class ImageAugmentation(nn.Module):
    """Of a Dict's inputs, it changes the images alone."""

    def __init__(self, name: str, shift_pixels: int, layout: Layout) -> None:
        super().__init__()
        self._changes, self._shift_pixels = name.split("-"), shift_pixels
        self._keys = [each.key for each in layout.inputs if each.kind == "image"]
        if not self._keys:
            raise BadInput(f"augmentation {name} is for images, and this environment has none; use --augmentation none")

    def forward(self, inputs: Inputs) -> Inputs:
        if isinstance(inputs, dict):
            return inputs | {key: self.forward(inputs[key]) for key in self._keys}
        if "shift" in self._changes:
            inputs = shift(inputs, self._shift_pixels)
        if "intensity" in self._changes:
            inputs = intensity(inputs)
        return inputs
