"""What changes along a run, as functions of the step."""

from rainbow.settings.config import Config


def progress_at(config: Config, step: int) -> float:
    """0 until the first update, and 1 at the last."""
    earlier_updates = step // config.update_period_steps - config.learning_starts // config.update_period_steps - 1
    return max(0, earlier_updates) / max(1, config.total_updates - 1)


def rate_share_at(config: Config, step: int) -> float:
    """The share of `learning_rate` in use. It falls linearly."""
    return 1 - config.learning_rate_decay * progress_at(config, step)


def beta_at(config: Config, step: int) -> float:
    """Linear, from `beta_start` at the first update to 1 at the last."""
    return min(1.0, config.beta_start + (1 - config.beta_start) * progress_at(config, step))


def epsilon_at(config: Config, step: int) -> float:
    if config.noisy and not config.epsilon_greedy:
        return 0.0
    decay_steps = config.epsilon_decay_share * config.steps or config.epsilon_decay_steps
    return max(config.epsilon_end, 1 - (1 - config.epsilon_end) * step / decay_steps)
