"""What changes along a run, as functions of a counter."""

import math

from rainbow.replay.memory import Horizon
from rainbow.settings.config import Config


def progress_at(config: Config, step: int) -> float:
    """0 until the first update, and 1 from the last that the run was begun for."""
    earlier_periods = max(0, config.periods_until(step) - 1)
    return min(1.0, earlier_periods / max(1, config.periods_until(config.scheduled_steps) - 1))


def lr_scale_at(config: Config, step: int) -> float:
    """The factor on `learning_rate`. It falls linearly."""
    return 1 - config.learning_rate_decay * progress_at(config, step)


def lr_boost_at(config: Config, updates_since_reset: int) -> float:
    """A second factor. It starts the step size at `first_learning_rate`, and fades to 1."""
    if not config.first_learning_rate or updates_since_reset >= config.anneal_updates:
        return 1.0
    share_left = 1 - updates_since_reset / config.anneal_updates
    return (config.first_learning_rate / config.learning_rate) ** share_left


def beta_at(config: Config, step: int) -> float:
    """Linear, from `beta_start` at the first update to `beta_end` at the last."""
    return min(1.0, config.beta_start + (config.beta_end - config.beta_start) * progress_at(config, step))


def epsilon_at(config: Config, step: int) -> float:
    if not config.uses_epsilon or 0 < config.epsilon_stop_steps <= step:
        return 0.0
    decay_steps = config.epsilon_decay_share * config.scheduled_steps or config.epsilon_decay_steps
    falling_steps = max(0, step - config.epsilon_hold_steps)
    start, end = config.epsilon_start, config.epsilon_end
    if config.epsilon_schedule == "exponential":
        return end + (start - end) * math.exp(-falling_steps / decay_steps)
    return max(end, start - (start - end) * falling_steps / decay_steps)


def _geometric(first: float, last: float, share: float) -> float:
    return first * (last / first) ** share


def horizon_at(config: Config, updates_since_reset: int) -> Horizon:
    """n and 1 − discount each move from their first value by a constant factor an update, as in BBF."""
    n_step, discount = config.n_step, config.discount
    if updates_since_reset < config.anneal_updates:
        share = updates_since_reset / config.anneal_updates
        if first := config.first_n_step:
            n_step = round(_geometric(first, n_step, share))
        if config.first_discount:
            discount = 1 - _geometric(1 - config.first_discount, 1 - discount, share)
    return Horizon(n_step if config.multi_step else 1, discount)


def priority_exponent_at(config: Config, updates_since_reset: int) -> float:
    """α moves from its first value by a constant factor an update.

    It is rounded to two digits on the way, as each change rewrites every priority.
    """
    first, last = config.first_priority_exponent, config.sampling_exponent
    if not (first and last) or updates_since_reset >= config.anneal_updates:
        return last
    return float(f"{_geometric(first, last, updates_since_reset / config.anneal_updates):.2g}")


def is_reset_due(config: Config, updates: int, updates_since_reset: int) -> bool:
    """None comes so late that the network has less than a whole period to recover."""
    period = config.reset_period_updates
    return 0 < period <= min(updates_since_reset, config.total_updates - updates)
