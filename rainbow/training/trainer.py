"""Rainbow's loop: act, step the environments, learn, and add the transitions to the replay.

A round is one step in every environment. The engines sample and update, and the update is in `agent/learner.py`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from rainbow.archive import State
from rainbow.digests import derive_seed
from rainbow.envs.spaces import Spaces
from rainbow.envs.stacks import have_ended
from rainbow.errors import EnvFault, EnvRaised
from rainbow.runs.machine import resident_ram
from rainbow.settings.config import Config
from rainbow.training.engines.protocol import Engine
from rainbow.training.environments import Environments
from rainbow.training.exploration import Exploration
from rainbow.training.metrics import IntervalMetrics
from rainbow.training.restarts import Restarts
from rainbow.training.schedules import beta_at, epsilon_at


class Trainer:
    def __init__(
        self, config: Config, spaces: Spaces, envs: Environments | None, engine: Engine, metrics: IntervalMetrics
    ) -> None:
        self.config, self.envs, self.engine, self._metrics = config, envs, engine, metrics
        self.learner, self.replay = engine.learner, engine.feed.replay  # to read
        self.step = 0
        self.refill_rounds = 0  # still to play before the run goes on
        self._episodes = 0
        self._episodes_are_lost = False
        self._closed_envs: State | None = None
        self._exploration, self._restarts = Exploration(config, spaces), Restarts(config)
        self._start_episodes()

    def play_round(self) -> list[float]:
        """One step in every environment, and the updates that fall due. Returns the scores of episodes that ended."""
        config, period, started = self.config, self.config.update_period_steps, time.perf_counter()
        # The last round may overshoot the budget; nothing is learned from it, and the excess is not counted.
        before, self.step = self.step, min(self.step + config.num_envs, config.steps)
        due_steps = range((before // period + 1) * period, self.step + 1, period)
        if self.envs is None:  # from a log alone
            self.engine.learn(due_steps)
            self.engine.finish()
            self._metrics.add_seconds(time.perf_counter() - started, steps=1)
            return []
        outcomes = self._play(self.envs, epsilon_at(config, before), due_steps)
        scored = have_ended(outcomes) & self._restarts.is_scored & ~outcomes["unfinished"]
        self._metrics.add_steps(outcomes, scored, time.perf_counter() - started)
        scores = outcomes["score"][scored].tolist()
        self._episodes += len(scores)
        return scores

    def play_refill_round(self) -> None:
        """One step in every environment, for the replay alone: it is not counted, logged or learned from yet."""
        assert self.envs
        self._play(self.envs, epsilon_at(self.config, self.step), due_steps=range(1))  # as at the start of the warm-up
        self.refill_rounds -= 1

    def _play(self, envs: Environments, epsilon: float, due_steps: range) -> np.ndarray:
        actions = self._exploration.choose(self.engine.act(), envs.frames, epsilon)
        envs.send(actions, self._restarts.cuts())
        self.engine.learn(due_steps)  # while the environments step
        with self._losing_episodes_on_failure():
            outcomes = envs.collect()
        self.engine.add(outcomes)

        self._restarts.observe(outcomes)
        self._exploration.start_episodes(np.flatnonzero(have_ended(outcomes)))
        return outcomes

    def close_envs(self) -> None:
        """After the last round, so that evaluation can open an environment. They can still be saved."""
        self._closed_envs = self._save_envs()
        if self.envs:
            self.envs.close()

    def take_metrics(self) -> dict[str, float]:
        """A line for the logs, which covers the steps since the last."""
        config = self.config
        self._finish()
        return {
            "step": self.step,
            "frames": self.step * config.frames_per_step,
            "updates": self.learner.updates,
            "games": self._episodes,
            "beta": beta_at(config, self.step),
            "epsilon": epsilon_at(config, self.step),
            "noise_size": self.learner.online.mean_sigma(),
            "replay_fill": len(self.replay) / config.replay_capacity,
            "replay_gb": self.replay.nbytes / 1e9,
            "memory_gb": resident_ram() / 1e9,
        } | self._metrics.take()

    def state_dict(self) -> State:
        """Everything but the replay, which is saved in parts."""
        self._finish()
        return self.engine.state_dict() | {
            "step": self.step,
            "games": self._episodes,
            "refill_rounds": self.refill_rounds,
            "exploration": self._exploration.state_dict(),
            "restarts": self._restarts.state_dict(),
            "metrics": self._metrics.state_dict(),
            "envs": self._closed_envs or self._save_envs(),
        }

    def load_state_dict(self, state: State, say: Callable[[str], None]) -> None:
        """Call this once the checkpoint's transitions, if it has any, are in `replay`."""
        self.step, self._episodes, self.refill_rounds = state["step"], state["games"], state["refill_rounds"]
        self.engine.load_state_dict(state)
        self._exploration.load_state_dict(state["exploration"])
        self._restarts.load_state_dict(state["restarts"])
        self._metrics.load_state_dict(state["metrics"])
        if self.envs is None:
            return
        if reason := self.envs.load_state_dict(state["envs"]) if state["envs"] else "an environment failed":
            say(f"The episodes in play restart: {reason}.")
            self._start_episodes()
            self.replay.abandon_episodes()
        if not state["has_replay"] and self.step < self.config.steps:
            self.refill_rounds = self.config.learning_starts // self.config.num_envs
            steps = self.refill_rounds * self.config.num_envs
            say(f"The replay was dropped when the run finished, so it first refills, on {steps:,} uncounted steps.")

    def _finish(self) -> None:
        started = time.perf_counter()
        self.engine.finish()
        self._metrics.add_seconds(time.perf_counter() - started)

    def _start_episodes(self) -> None:
        seeds = {row: derive_seed(self.config.seed, "game", row, self.step) for row in range(self.config.num_envs)}
        if self.envs:
            self.envs.reset(seeds)
        layout = self.learner.online.layout
        self.engine.begin(self.envs.frames if self.envs else np.zeros((1, *layout.frame_shape), layout.frame_dtype))
        self._exploration.start_episodes(np.arange(len(seeds)))
        self._restarts.start_episodes()

    def _save_envs(self) -> State | None:
        with self._losing_episodes_on_failure():
            return None if self._episodes_are_lost or not self.envs else self.envs.state_dict()

    @contextmanager
    def _losing_episodes_on_failure(self) -> Iterator[None]:
        """If an environment or a worker fails, the round's steps are dropped, and all else can still be saved."""
        try:
            yield
        except (EnvFault, EnvRaised):
            self._episodes_are_lost = True
            raise
