"""Backends: the ways to run a learner on NumPy arrays. The plain one is here; `fast_cpu` and `cuda` are the others."""

from collections.abc import Callable, Collection
from dataclasses import asdict, fields
from typing import Protocol

import numpy as np
import torch

from rainbow.agent.batches import to_tensors
from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import State
from rainbow.replay.memory import Batch, Future
from rainbow.settings.config import PARTS, Config, EnvSettings, EvaluationSettings, off_default
from rainbow.settings.parts import is_code

PendingUpdate = Callable[[], UpdateResult[np.ndarray, float]]  # call it to wait for the result

# These decide what a learner is given and when, or what becomes of its results, and are the same on every backend.
_OUTSIDE_THE_LEARNER = frozenset({
    *(each.name for group in (EnvSettings, EvaluationSettings) for each in fields(group)),
    "seed", "steps", "num_envs", "learning_starts", "update_period_steps", "epsilon_greedy", "epsilon_end",
    "epsilon_decay_steps", "epsilon_decay_share", "init_from", "replay_capacity", "replay_storage", "priority",
    "priority_exponent", "beta_start", "multi_step", "n_step", "discount", "clip_rewards", "life_loss_terminal",
    "device", "threads", "workers", "log_every", "checkpoint_every", "keep_replay", "track", "label", "preset",
    "updates_per_period", "reset_period_updates", "reset_kept_share", "epsilon_schedule", "epsilon_hold_steps",
    "epsilon_stop_steps", "beta_end", "anneal_updates", "first_n_step", "first_discount", "epsilon_start",
    "schedule_steps",
})  # fmt: skip


def not_implemented(config: Config, implemented: Collection[str]) -> list[str]:
    """What rules a fast backend out: a user's own parts, and each setting off its default that it does not list."""
    return [
        name
        for name, value in off_default(asdict(config)).items()
        if (name in PARTS and is_code(value)) or not (name in implemented or name in _OUTSIDE_THE_LEARNER)
    ]


class Backend(Protocol):
    name: str  # as in run.json
    runs_ahead: bool  # whether `start_update` returns while the device is still at work
    learner: Learner  # to read. Change it only through the backend, which may keep things derived from its tensors

    def act(self, stacks: np.ndarray) -> np.ndarray:
        """The best action for each stack, under the current noise."""

    def stack_buffer(self) -> np.ndarray | None:
        """Where the next batch's two stacks are best gathered to, if it matters."""

    def start_update(self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0) -> PendingUpdate:
        """One optimiser step, at this share of the learning rate; then a target copy if it is due, and fresh noise."""

    def redraw_noise(self) -> None: ...

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None:
        """Let go of any threads."""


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
        """A made-up batch, in the form in which this backend's replay would give it."""
        return batch, future

    def start_update(self, batch: Batch, future: Future | None = None, lr_scale: float = 1.0) -> PendingUpdate:
        with self.learner.seeding.next():
            result = self.learner.descend(to_tensors(batch, future, self.learner.device), lr_scale)
        self.learner.count_update()
        self.learner.redraw_noise()
        return lambda: UpdateResult(
            priorities=result.priorities.cpu().numpy().copy(),
            loss=result.loss.item(),
            gradient_norm=result.gradient_norm.item(),
            metrics={name: value.item() for name, value in result.metrics.items()},
        )

    def redraw_noise(self) -> None:
        self.learner.redraw_noise()

    def load_state_dict(self, state: State) -> None:
        self.learner.load_state_dict(state)

    def close(self) -> None:
        pass
