"""What changes along a run. Each value follows a `Schedule` over a count of steps, update periods or updates."""

import math
from typing import NamedTuple

from rainbow.replay.memory import Horizon
from rainbow.settings.config import Config


class Schedule(NamedTuple):
    """`first` until the count reaches `start`, and `last` from `length` later on."""

    first: float
    last: float
    length: float
    shape: str = "linear"  # or geometric, by a constant factor; or exponential, which closes 63% of the gap a `length`
    start: int = 0

    def at(self, count: int) -> float:
        elapsed = max(0, count - self.start)
        if self.shape == "exponential":
            return self.last + (self.first - self.last) * math.exp(-elapsed / self.length)
        if elapsed >= self.length or self.first == self.last:
            return self.last
        if self.shape == "geometric":
            return self.first * (self.last / self.first) ** (elapsed / self.length)
        return self.first + (self.last - self.first) * (elapsed / self.length)


def epsilon_at(config: Config, step: int) -> float:
    if not config.uses_epsilon or 0 < config.epsilon_stop_steps <= step:
        return 0.0
    length = config.epsilon_decay_share * config.scheduled_steps or config.epsilon_decay_steps
    ends = config.epsilon_start, config.epsilon_end
    return Schedule(*ends, length, config.epsilon_schedule, config.epsilon_hold_steps).at(step)


def beta_at(config: Config, step: int) -> float:
    return _over_the_run(config, config.beta_start, config.beta_end, step)


def lr_scale_at(config: Config, step: int) -> float:
    """The factor on `learning_rate`."""
    return _over_the_run(config, 1.0, 1 - config.learning_rate_decay, step)


def lr_boost_at(config: Config, updates_since_reset: int) -> float:
    """A second factor, which starts the step size at `first_learning_rate`."""
    return _annealed(config, config.first_learning_rate / config.learning_rate, 1.0, updates_since_reset)


def horizon_at(config: Config, updates_since_reset: int) -> Horizon:
    """n and 1 − discount are annealed, as in BBF."""
    n_step, discount = (
        round(_annealed(config, config.first_n_step, config.n_step, updates_since_reset)),
        config.discount,
    )
    if config.first_discount and updates_since_reset < config.anneal_updates:
        discount = 1 - _annealed(config, 1 - config.first_discount, 1 - discount, updates_since_reset)
    return Horizon(n_step if config.multi_step else 1, discount)


def priority_exponent_at(config: Config, updates_since_reset: int) -> float:
    """α is rounded to two digits on its way, as each change rewrites every priority."""
    last = config.sampling_exponent
    exponent = last and _annealed(config, config.first_priority_exponent, last, updates_since_reset)
    return exponent if exponent == last else float(f"{exponent:.2g}")


def is_reset_due(config: Config, updates: int, updates_since_reset: int) -> bool:
    """None comes so late that the network has less than a whole period to recover."""
    period = config.reset_period_updates
    return 0 < period <= min(updates_since_reset, config.total_updates - updates)


def _over_the_run(config: Config, first: float, last: float, step: int) -> float:
    """From the first update to the last that the run was begun for."""
    length = max(1, config.periods_until(config.scheduled_steps) - 1)
    return Schedule(first, last, length, start=1).at(config.periods_until(step))


def _annealed(config: Config, first: float, last: float, updates_since_reset: int) -> float:
    """A `first` of 0 means that there is none."""
    return Schedule(first or last, last, config.anneal_updates, "geometric").at(updates_since_reset)
