"""Rainbow's loop: act, add the transition to the replay, sample a batch, update, and set its priorities anew.

A round is one step in every environment. The update itself is in `agent/learner.py`.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from rainbow.archive import State
from rainbow.backends.protocol import Backend, PendingUpdate
from rainbow.envs.inspection import Spaces
from rainbow.envs.pool import EnvPool
from rainbow.errors import Diverged, EnvFault, EnvRaised
from rainbow.replay import ReplayMemory
from rainbow.runs.machine import resident_memory
from rainbow.seeds import derive_seed
from rainbow.settings.config import Config
from rainbow.training.exploration import Exploration
from rainbow.training.metrics import IntervalMetrics
from rainbow.training.schedules import (
    beta_at,
    epsilon_at,
    horizon_at,
    is_reset_due,
    lr_boost_at,
    lr_scale_at,
    priority_exponent_at,
)
from rainbow.training.units import Units


class Trainer:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        envs: EnvPool,
        memory: ReplayMemory,
        backend: Backend,
        reset_learner: Callable[[], None],
    ) -> None:
        self.config, self.envs, self.memory = config, envs, memory
        self.backend, self.learner = backend, backend.learner
        self.step = 0
        self._episodes = 0
        self._warm_up_end = config.learning_starts
        self._reset_learner, self._reset_at_update = reset_learner, 0
        self._episodes_are_lost = False
        self._closed_envs: State | None = None
        self.refill_rounds = 0  # still to play before the run goes on
        self.reward_range = [0.0, 0.0]  # of all that the replay was given
        self._exploration = Exploration(config, spaces)
        self._units = Units(config, self.learner, memory)
        self._metrics = IntervalMetrics(spaces.action_names, config.info_names)
        self._pending: deque[tuple[np.ndarray, PendingUpdate]] = deque()
        self._start_episodes()

    def play_round(self) -> list[float]:
        """One step in every environment, and the updates that fall due. Returns the scores of episodes that ended."""
        config, started = self.config, time.perf_counter()
        actions = self._choose_actions()

        # The last round may overshoot the budget; nothing is learned from it, and the excess is not counted.
        before, self.step = self.step, min(self.step + config.num_envs, config.steps)
        period = config.update_period_steps
        due_steps = range((before // period + 1) * period, self.step + 1, period)
        # The updates run while the environments step. A GPU is given its first one even before they start.
        head_start = 1 if self.backend.runs_ahead else 0
        self._learn(due_steps[:head_start])
        frames = self.envs.stacks[:, -1].copy()
        self.envs.send(actions)
        self._learn(due_steps[head_start:])

        outcomes = self._collect(frames)
        self._finish_updates(leave=0)
        self._metrics.add_steps(outcomes, time.perf_counter() - started)
        scores = outcomes["score"][outcomes["terminated"] | outcomes["truncated"]].tolist()
        self._episodes += len(scores)
        return scores

    def _choose_actions(self) -> np.ndarray:
        """Greedy under the current noise, or with chance ε at random."""
        stacks = self.envs.stacks
        return self._exploration.choose(self.backend.act(stacks), stacks, epsilon_at(self.config, self.step))

    def _collect(self, frames: np.ndarray) -> np.ndarray:
        """Finish the steps that began at `frames`, and add them to the replay."""
        with self._losing_episodes_on_failure():
            outcomes = self.envs.collect()
        rewards = outcomes["reward"].clip(-1, 1) if self.config.clip_rewards else outcomes["reward"]
        seen = [*self.reward_range, *rewards.tolist()]
        self.reward_range = [min(seen), max(seen)]
        self.memory.add(
            frames,
            outcomes["action"],
            rewards,
            outcomes["terminated"],
            outcomes["truncated"],
            outcomes["final_frame"],
            outcomes["life_lost"] if self.config.life_loss_terminal else None,
        )
        self._units.observe(frames)
        self._exploration.start_episodes(np.flatnonzero(outcomes["terminated"] | outcomes["truncated"]).tolist())
        return outcomes

    def _learn(self, due_steps: range) -> None:
        """During the warm-up there are no updates, but the noise changes just as often."""
        for step in due_steps:
            if step > self._warm_up_end:
                for _ in range(self.config.updates_per_period):
                    self._start_update(step)
            else:
                self.backend.redraw_noise()

    def _start_update(self, step: int) -> None:
        config, updates = self.config, self.learner.updates
        updates_since_reset = updates - self._reset_at_update
        horizon = horizon_at(config, updates_since_reset)  # n and γ
        self._units.fit_if_due(horizon.discount)
        lr_scale = lr_scale_at(config, step) * lr_boost_at(config, updates_since_reset)
        self.memory.use_exponent(priority_exponent_at(config, updates_since_reset))  # α
        # With chance P(i) ∝ priorityᵢ^α, and importance weights wᵢ ∝ (N × P(i))^−β.
        batch = self.memory.sample_into(self.backend.stack_buffer(), config.batch_size, beta_at(config, step), horizon)
        future_steps = self.learner.extras.future_steps
        future = self.memory.future(batch.ids, future_steps) if future_steps else None
        pending = self.backend.start_update(batch, future, lr_scale)
        self._pending.append((batch.ids, pending))
        # A GPU keeps one update in hand while the next batch is sampled, from priorities one update old.
        self._finish_updates(leave=1 if self.backend.runs_ahead else 0)
        if is_reset_due(config, updates + 1, updates_since_reset + 1):
            self._reset_learner()
            self._reset_at_update = updates + 1

    def _finish_updates(self, leave: int) -> None:
        """Wait for all but the newest `leave` updates, and give their samples their new priorities."""
        while len(self._pending) > leave:
            ids, wait = self._pending.popleft()
            result = wait()
            if not (math.isfinite(result.loss) and math.isfinite(result.gradient_norm)):
                raise Diverged(
                    f"training diverged at step {self.step:,}: "
                    f"the loss is {result.loss:g} and the gradient norm {result.gradient_norm:g}"
                )
            if self.config.priority:
                self.memory.update_priorities(ids, result.priorities)
            self._metrics.add_update(result, self.memory.exponent)

    def play_refill_round(self) -> None:
        """One step in every environment, for the replay alone: it is not counted, logged or learned from yet."""
        frames = self.envs.stacks[:, -1].copy()
        self.envs.send(self._choose_actions())
        self.backend.redraw_noise()
        self._collect(frames)
        self.refill_rounds -= 1

    def close_envs(self) -> None:
        """After the last round, so that evaluation can open an environment. They can still be saved."""
        self._closed_envs = self._save_envs()
        self.envs.close()

    def take_metrics(self) -> dict[str, float]:
        """A line for the logs, which covers the steps since the last."""
        config = self.config
        return {
            "step": self.step,
            "frames": self.step * config.frames_per_step,
            "updates": self.learner.updates,
            "games": self._episodes,
            "beta": beta_at(config, self.step),
            "epsilon": epsilon_at(config, self.step),
            "noise_size": self.learner.online.mean_sigma(),
            "replay_fill": len(self.memory) / config.replay_capacity,
            "replay_gb": self.memory.nbytes / 1e9,
            "memory_gb": resident_memory() / 1e9,
        } | self._metrics.take()

    def state_dict(self) -> State:
        """Everything but the replay, which is saved in parts."""
        return {
            "step": self.step,
            "games": self._episodes,
            "warm_up_end": self._warm_up_end,
            "refill_rounds": self.refill_rounds,
            "reward_range": self.reward_range,
            "reset_at_update": self._reset_at_update,
            "exploration": self._exploration.state_dict(),
            "units": self._units.state_dict(),
            "metrics": self._metrics.state_dict(),
            "learner": self.learner.state_dict(),
            "envs": self._closed_envs or self._save_envs(),
        }

    def load_state_dict(self, state: State, say: Callable[[str], None]) -> None:
        """Call this once the replay, if the checkpoint has one, is in `memory`."""
        self.step, self._episodes, self._warm_up_end = state["step"], state["games"], state["warm_up_end"]
        self._reset_at_update = state["reset_at_update"]
        self.refill_rounds = state["refill_rounds"]
        self.reward_range = state["reward_range"]
        self._exploration.load_state_dict(state["exploration"])
        self._units.load_state_dict(state["units"])
        self._metrics.load_state_dict(state["metrics"])
        self.backend.load_state_dict(state["learner"])
        if reason := self.envs.load_state_dict(state["envs"]) if state["envs"] else "an environment failed":
            say(f"The games in play restart: {reason}.")
            self._start_episodes()
            self.memory.abandon_episodes()
        if not state["has_replay"] and self.step < self.config.steps:
            self.refill_rounds = self.config.learning_starts // self.config.num_envs
            steps = self.refill_rounds * self.config.num_envs
            say(f"The replay was dropped when the run finished, so it first refills, on {steps:,} uncounted steps.")

    def _start_episodes(self) -> None:
        seeds = {row: derive_seed(self.config.seed, "game", row, self.step) for row in range(self.config.num_envs)}
        self.envs.reset(seeds)
        self._exploration.start_episodes(list(seeds))

    def _save_envs(self) -> State | None:
        with self._losing_episodes_on_failure():
            return None if self._episodes_are_lost else self.envs.state_dict()

    @contextmanager
    def _losing_episodes_on_failure(self) -> Iterator[None]:
        """If an environment or a worker fails, the round's steps are dropped, and all else can still be saved."""
        try:
            yield
        except (EnvFault, EnvRaised):
            self._episodes_are_lost = True
            self._finish_updates(leave=0)
            raise
