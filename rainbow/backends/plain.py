"""The learner as it is defined, in plain PyTorch, on any device."""

import numpy as np
import torch

from rainbow.agent.batches import to_tensors
from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import State
from rainbow.backends.protocol import PendingUpdate
from rainbow.replay.memory import Batch, Future


class PlainBackend:
    name = "plain"
    runs_ahead = False

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def act(self, stacks: np.ndarray) -> np.ndarray:
        with self.learner.seeding.next():
            return self.learner.greedy_actions(torch.from_numpy(stacks).to(self.learner.device)).cpu().numpy()

    def stack_buffer(self) -> np.ndarray | None:
        return None

    def as_sampled(self, batch: Batch, future: Future | None) -> tuple[Batch, Future | None]:
        """A dummy batch, in the form in which this backend's replay would give it."""
        return batch, future

    def start_update(self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0) -> PendingUpdate:
        tensors = to_tensors(batch, future, self.learner.device)
        result = self.learner.update(lambda: self.learner.gradient_step(tensors, lr_scale))
        return lambda: UpdateResult(
            priorities=result.priorities.cpu().numpy().copy(),
            loss=result.loss.item(),
            gradient_norm=result.gradient_norm.item(),
            metrics={name: value.item() for name, value in result.metrics.items()},
        )

    def redraw_noise(self) -> None:
        self.learner.noise.redraw()

    def load_state_dict(self, state: State) -> None:
        self.learner.load_state_dict(state)

    def close(self) -> None:
        pass
