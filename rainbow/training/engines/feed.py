"""The replay's side of learning: transitions go in, a batch comes out for each update, and its priorities return."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rainbow.agent.learner import Learner, UpdateResult
from rainbow.archive import State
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
        self.units = Units(config, learner, replay)
        self.reward_range = [0.0, 0.0]  # of all that the replay was given
        self._warm_up_end, self._reset_at_update = config.learning_starts, 0

    def add(self, frames: np.ndarray, outcomes: np.ndarray) -> None:
        """The steps that began at `frames`."""
        rewards = outcomes["reward"].clip(-1, 1) if self._config.clip_rewards else outcomes["reward"]
        seen = [*self.reward_range, *rewards.tolist()]
        self.reward_range = [min(seen), max(seen)]
        self.replay.add(
            frames,
            outcomes["action"],
            rewards,
            outcomes["terminated"],
            outcomes["truncated"],
            outcomes["final_frame"],
            outcomes["life_lost"] if self._config.life_loss_terminal else None,
        )
        self.units.observe(frames, outcomes)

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
        self.replay.use_exponent(update.priority_exponent)
        if (units := self.units).is_due(update.earlier_updates):
            units.find_offsets(update.horizon)
        batch = self.replay.sample_into(
            stacks, self._config.batch_size, update.beta, update.horizon, units.reward_offset
        )
        batch.returns[:] -= units.bonus_offset
        future_steps = self._learner.extras.future_steps
        return batch, self.replay.future(batch.ids, future_steps) if future_steps else None

    def report(self, update: Update, result: UpdateResult[np.ndarray, float]) -> None:
        if not (math.isfinite(result.loss) and math.isfinite(result.gradient_norm)):
            raise Diverged(
                f"training diverged at step {update.step:,}: "
                f"the loss is {result.loss:g} and the gradient norm {result.gradient_norm:g}"
            )
        self._report(result, update.priority_exponent)

    def set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        if self._config.priority:
            self.replay.update_priorities(ids, priorities)

    def state_dict(self) -> State:
        return {
            "warm_up_end": self._warm_up_end,
            "reset_at_update": self._reset_at_update,
            "reward_range": self.reward_range,
            "units": self.units.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self._warm_up_end, self._reset_at_update = state["warm_up_end"], state["reset_at_update"]
        self.reward_range = state["reward_range"]
        self.units.load_state_dict(state["units"])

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
