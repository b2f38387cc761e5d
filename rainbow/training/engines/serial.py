"""One thing after another: sample a batch, update, and set its priorities anew."""

from collections.abc import Callable

import numpy as np

from rainbow.archive import State
from rainbow.backends.protocol import Backend
from rainbow.envs.stacks import first_stacks, push
from rainbow.training.engines.feed import Feed


class SerialEngine:
    _stacks: np.ndarray

    def __init__(self, backend: Backend, feed: Feed, reset_learner: Callable[[], None]) -> None:
        self.backend, self.learner, self.feed = backend, backend.learner, feed
        self._reset_learner = reset_learner

    def begin(self, frames: np.ndarray) -> None:
        self._stacks = first_stacks(frames, self.learner.online.settings.history)

    def act(self) -> np.ndarray:
        return self.backend.act(self._stacks)

    def learn(self, due_steps: range) -> None:
        feed = self.feed
        for update in feed.due_updates(due_steps, self.backend.redraw_noise):
            batch, future = feed.sample(update)
            if feed.units.is_due(update.earlier_updates):
                feed.units.fit(update.horizon)
            result = self.backend.update(batch, future, update.lr_scale)
            feed.report(update, result)
            feed.set_priorities(batch.ids, result.priorities)
            if update.resets:
                self._reset_learner()

    def add(self, outcomes: np.ndarray) -> None:
        self.feed.add(self._stacks[:, -1], outcomes)
        push(self._stacks, outcomes)

    def finish(self) -> None:
        pass

    def state_dict(self) -> State:
        own = {"learner": self.learner.state_dict(), "stacks": self._stacks, "actions": None, "late_priorities": None}
        return self.feed.state_dict() | own

    def load_state_dict(self, state: State) -> None:
        self.feed.load_state_dict(state)
        self.backend.load_state_dict(state["learner"])
        if state["stacks"] is not None:
            self._stacks = state["stacks"].copy()
        if state["late_priorities"] and state["has_replay"]:
            self.feed.set_priorities(*state["late_priorities"])
