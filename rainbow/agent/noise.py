"""The noise of the noisy layers (Fortunato et al. 2018), for both networks."""

import torch
from torch import Tensor

ONLINE, TARGET = 0, 1


class Noise:
    """Each draw is seeded by its number, so the whole state is a count, which resumes on any device."""

    def __init__(self, length: int, seed: int, device: torch.device) -> None:
        self.normals = torch.zeros((2, length), device=device)  # rows ONLINE and TARGET; only changed in place
        self._generator, self._seed = torch.Generator(device), seed
        self.draws = 0
        self._upcoming: Tensor | None = None
        self.go_to(0)

    def redraw(self) -> None:
        if self._upcoming is None:
            self.go_to(self.draws + 1)
        else:
            self.normals.copy_(self._upcoming)
            self.draws, self._upcoming = self.draws + 1, None

    def upcoming(self) -> Tensor:
        """What the next `redraw` will give, for a backend that forms the next noisy weights as it moves them."""
        self._upcoming = self._draw_into(torch.empty_like(self.normals), self.draws + 1)
        return self._upcoming

    def draw_ahead(self, out: Tensor) -> None:
        """What len(out) redraws give. They are counted, and the caller puts each into `normals` in its turn."""
        for normals in out:
            self.draws += 1
            self._draw_into(normals, self.draws)

    def go_to(self, draws: int) -> None:
        self.draws, self._upcoming = draws, None
        self._draw_into(self.normals, draws)

    def _draw_into(self, normals: Tensor, number: int) -> Tensor:
        return normals.normal_(generator=self._generator.manual_seed(self._seed + number))
