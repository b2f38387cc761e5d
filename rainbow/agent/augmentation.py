"""DrQ's changes to images (Kostrikov et al. 2020). Each stack gets its own draw, which all its frames share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rainbow.agent.inputs import Inputs
from rainbow.errors import BadInput
from rainbow.layout import Layout

MOST_SHIFT_PIXELS = 4
INTENSITY_SCALE = 0.05


def draw_offsets(count: int, device: torch.device | None = None) -> Tensor:
    return torch.randint(-MOST_SHIFT_PIXELS, MOST_SHIFT_PIXELS + 1, (count,), device=device)


def shift(images: Tensor) -> Tensor:
    """Move each of [batch, planes, height, width] by a few pixels, and fill the gap by repeating the edge."""
    for axis in (2, 3):
        side, shape = images.shape[axis], [len(images), 1, 1, 1]
        shape[axis] = side
        offsets = draw_offsets(len(images), images.device)[:, None]
        sources = (torch.arange(side, device=images.device) + offsets).clamp(0, side - 1)
        images = images.gather(axis, sources.view(shape).expand_as(images))
    return images


def intensity(images: Tensor) -> Tensor:
    normals = torch.randn(len(images), 1, 1, 1, device=images.device)
    return images * (1 + INTENSITY_SCALE * normals.clamp(-2, 2))


AUGMENTATIONS: dict[str, list[Callable[[Tensor], Tensor]]] = {
    "shift": [shift],
    "intensity": [intensity],
    "shift-intensity": [shift, intensity],
}


class ImageAugmentation(nn.Module):
    """Of a Dict's inputs, it changes the images alone."""

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__()
        self._changes = AUGMENTATIONS[name]
        self._keys = [each.key for each in layout.inputs if each.kind == "image"]
        if not self._keys:
            raise BadInput(f"augmentation {name} is for images, and this environment has none; use --augmentation none")

    def forward(self, inputs: Inputs) -> Inputs:
        if isinstance(inputs, dict):
            return inputs | {key: self.forward(inputs[key]) for key in self._keys}
        for change in self._changes:
            inputs = change(inputs)
        return inputs
