"""What the loop asks of an engine. A round is `act`, `learn` while the environments step, and `add`."""

from typing import Protocol

import numpy as np

from rainbow.agent.learner import Learner
from rainbow.archive import State
from rainbow.backends.protocol import Backend
from rainbow.training.engines.feed import Feed


class Engine(Protocol):
    """It owns the learner, the replay, the stacks of frames, and all work that is under way."""

    @property
    def backend(self) -> Backend: ...

    learner: Learner
    feed: Feed

    def begin(self, frames: np.ndarray) -> None:
        """Every environment starts an episode, on its frame."""

    def act(self) -> np.ndarray:
        """The best action in each environment, under the current noise."""

    def learn(self, due_steps: range) -> None:
        """Make the updates that fall due at these steps. They have all been started by the end of `add`."""

    def add(self, outcomes: np.ndarray) -> None:
        """Take in a round's transitions, as `EnvPool.collect` gives them."""

    def finish(self) -> None:
        """Wait for every update, and report it. Calling this never changes the course of a run."""

    def state_dict(self) -> State:
        """After `finish`: everything but the replay, which is saved in parts. Either engine loads the other's."""

    def load_state_dict(self, state: State) -> None:
        """Call this once the checkpoint's transitions, if it has any, are in the replay."""
