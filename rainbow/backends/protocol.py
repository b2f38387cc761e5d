"""What an engine asks of a backend: to run a learner on the replay's NumPy arrays."""

from typing import Protocol

import numpy as np

from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import State
from rainbow.replay.memory import Batch, Future


class Backend(Protocol):
    name: str  # as in run.json
    learner: Learner  # to read. Change it only through the backend, which may keep things derived from its tensors

    def act(self, stacks: np.ndarray) -> np.ndarray:
        """The best action for each stack, under the current noise."""

    def update(
        self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0
    ) -> UpdateResult[np.ndarray, float]:
        """`Learner.update`, with the learning rate multiplied by `lr_scale`."""

    def redraw_noise(self) -> None: ...

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None:
        """Let go of any threads."""
