"""The replay's side of learning: transitions go in, a batch comes out for each update, and its priorities return."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import State
from rainbow.data.transitions import Transitions
from rainbow.errors import Diverged
from rainbow.replay.memory import Batch, Future, Horizon, ReplayMemory
from rainbow.settings.config import Config
from rainbow.training import schedules
from rainbow.training.units import Units


class Update(NamedTuple):
    """One that has fallen due, with the values that the schedules give it."""

    step: int
    earlier_updates: int
    lr_scale: float
    horizon: Horizon  # n and γ
    priority_exponent: float  # α
    beta: float
    resets: bool  # whether the networks are reset after it


class Feed:
    def __init__(
        self,
        config: Config,
        learner: Learner,
        replay: ReplayMemory,
        report: Callable[[UpdateResult[np.ndarray, float], float], None],
    ) -> None:
        """`report` is given each update's result and its α."""
        self._config, self._learner, self.replay, self._report = config, learner, replay, report
        self._log: ReplayMemory | None = None
        self.units = Units(config, learner, replay)
        self.reward_range = [0.0, 0.0]  # of all that the replay was given
        self._warm_up_end, self._reset_at_update = config.learning_starts, 0

    def as_learned(self, rewards: np.ndarray) -> np.ndarray:
        return rewards.clip(-1, 1) if self._config.clip_rewards else rewards

    def add(self, frames: np.ndarray, outcomes: np.ndarray) -> None:
        """The steps that began at `frames`."""
        rewards = self.as_learned(outcomes["reward"])
        self._note_rewards(rewards)
        self.replay.add(
            frames,
            outcomes["action"],
            rewards,
            outcomes["terminated"],
            outcomes["truncated"],
            outcomes["final_frame"],
            outcomes["life_lost"] if self._config.life_loss_terminal else None,
            outcomes["void"],
        )
        self.units.observe(frames, outcomes)

    def add_log(self, replay: ReplayMemory, log: Transitions) -> None:
        """`replay` holds the log for the whole run. Each batch begins with its samples, whose ids are below 0."""
        self._log = replay
        self._note_rewards(log.rewards)
        self.units.observe_log(replay, log)

    def due_updates(self, due_steps: range, redraw_noise: Callable[[], None]) -> list[Update]:
        """During the warm-up there are none, but the noise changes just as often."""
        updates: list[Update] = []
        for step in due_steps:
            if step <= self._warm_up_end:
                redraw_noise()
                continue
            for _ in range(self._config.updates_per_period):
                updates.append(self._schedule(step, self._learner.updates + len(updates)))
        return updates

    def sample(self, update: Update, stacks: np.ndarray | None = None) -> tuple[Batch, Future | None]:
        """With chance P(i) ∝ priorityᵢ^α, and importance weights wᵢ ∝ (N × P(i))^−β. `stacks` may receive them."""
        if self.units.is_due(update.earlier_updates):
            self.units.find_offsets(update.horizon)
        size, logged = self._config.batch_size, self._config.logged_samples
        if self._log is None:
            return self._sample(self.replay, size, update, stacks)
        batch, future = self._sample(self._log, logged, update)
        batch = batch._replace(ids=~batch.ids)
        if logged == size:
            return batch, future
        own, own_future = self._sample(self.replay, size - logged, update)
        return _joined(batch, own), future and _joined(future, own_future)

    def report(self, update: Update, result: UpdateResult[np.ndarray, float]) -> None:
        if not (math.isfinite(result.loss) and math.isfinite(result.gradient_norm)):
            raise Diverged(
                f"training diverged at step {update.step:,}: "
                f"the loss is {result.loss:g} and the gradient norm {result.gradient_norm:g}"
            )
        self._report(result, update.priority_exponent)

    def set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        if self._config.priority and self._log is not None:
            self._log.update_priorities(~ids[ids < 0], priorities[ids < 0])
            ids, priorities = ids[ids >= 0], priorities[ids >= 0]
        if self._config.priority:
            self.replay.update_priorities(ids, priorities)

    def state_dict(self) -> State:
        return {
            "warm_up_end": self._warm_up_end,
            "reset_at_update": self._reset_at_update,
            "reward_range": self.reward_range,
            "units": self.units.state_dict(),
        } | ({} if self._log is None else {"log": self._log.state_dict()})

    def load_state_dict(self, state: State) -> None:
        self._warm_up_end, self._reset_at_update = state["warm_up_end"], state["reset_at_update"]
        self.reward_range = state["reward_range"]
        self.units.load_state_dict(state["units"])
        if self._log is not None:
            self._log.load_state_dict(state["log"])

    def _note_rewards(self, rewards: np.ndarray) -> None:
        low, high = self.reward_range
        self.reward_range = [min(low, rewards.min().item()), max(high, rewards.max().item())]

    def _sample(
        self, replay: ReplayMemory, count: int, update: Update, stacks: np.ndarray | None = None
    ) -> tuple[Batch, Future | None]:
        replay.use_exponent(update.priority_exponent)
        batch = replay.sample_into(stacks, count, update.beta, update.horizon, self.units.reward_offset)
        batch.returns[:] -= self.units.bonus_offset
        future_steps = self._learner.extras.future_steps
        return batch, replay.future(batch.ids, future_steps) if future_steps else None

    def _schedule(self, step: int, earlier_updates: int) -> Update:
        config, since_reset = self._config, earlier_updates - self._reset_at_update
        if resets := schedules.is_reset_due(config, earlier_updates + 1, since_reset + 1):
            self._reset_at_update = earlier_updates + 1
        return Update(
            step,
            earlier_updates,
            schedules.lr_scale_at(config, step) * schedules.lr_boost_at(config, since_reset),
            schedules.horizon_at(config, since_reset),
            schedules.priority_exponent_at(config, since_reset),
            schedules.beta_at(config, step),
            resets,
        )


def _joined(first: Any, second: Any) -> Any:
    """Two batches, or two futures."""
    return type(first)(*map(np.concatenate, zip(first, second, strict=True)))
