"""The learner as it is defined, in plain PyTorch, on any device."""

from collections.abc import Callable

import numpy as np
import torch

from rainbow.agent.batches import to_tensors
from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import State
from rainbow.replay.memory import Batch, Future


class PlainBackend:
    name = "plain"

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def act(self, stacks: np.ndarray) -> np.ndarray:
        with self.learner.seeding.next():
            return self.learner.greedy_actions(torch.from_numpy(stacks).to(self.learner.device)).cpu().numpy()

    def update(
        self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0
    ) -> UpdateResult[np.ndarray, float]:
        tensors = to_tensors(batch, future, self.learner.device)
        result = self.learner.update(lambda: self.learner.gradient_step(tensors, lr_scale))
        return UpdateResult(
            priorities=result.priorities.cpu().numpy().copy(),
            loss=result.loss.item(),
            gradient_norm=result.gradient_norm.item(),
            metrics={name: value.item() for name, value in result.metrics.items()},
        )

    def try_out(self, make_batch: Callable[[], tuple[Batch, Future | None]], lr_scale: float) -> np.ndarray:
        """For the self-check: update in each way that this backend has. Returns the priorities."""
        return self.update(*make_batch(), lr_scale).priorities

    def redraw_noise(self) -> None:
        self.learner.noise.redraw()

    def load_state_dict(self, state: State) -> None:
        self.learner.load_state_dict(state)

    def close(self) -> None:
        pass
