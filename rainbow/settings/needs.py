"""What a setting may need before it can act. Each field of `Config` names its own needs."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple


class Task(NamedTuple):
    """What only the environment can tell. The defaults are an Atari game's."""

    kinds: Collection[str] = ("image",)  # of its observations
    has_copies: bool = True


class Need(NamedTuple):
    is_met: Callable[[Any, Task], object]  # of a `Config`
    words: str  # these follow "it needs"


def flag(name: str) -> Need:
    """That another setting is on, or is not 0."""
    return Need(lambda config, _: getattr(config, name), f"--{name.replace('_', '-')}")


DATA = Need(lambda config, _: config.data, "--data")
PLAYING = Need(lambda config, _: not config.is_a_log, "an environment to play")
SCALAR = Need(lambda config, _: config.workers <= 0 or not config.vector, "scalar environments, as with --no-vector")
ENV = Need(lambda config, _: config.env and not config.is_a_log, "--env")
GAME = Need(lambda config, _: config.game, "an Atari game")
IMAGES = Need(lambda _, task: "image" in task.kinds, "observations that are images")
IMAGES_OR_OWN = Need(lambda config, task: "image" in task.kinds or ":" in config.torso, IMAGES.words)
BUILT_IN_VECTORS = Need(
    lambda config, task: ("vector" in task.kinds or config.memory != "none") and ":" not in config.torso,
    "observations that hold a vector, and a built-in torso",
)
COPIES = Need(lambda config, task: config.num_envs == 1 or task.has_copies, "an environment that can be open twice")
PLAIN_CONVOLUTIONS = Need(
    lambda config, _: not config.is_residual and ":" not in config.torso, "a built-in torso other than impala"
)
ATOMS = Need(lambda config, _: config.is_categorical, "a head with atoms: categorical or hl-gauss")
QUANTILE_HEAD = Need(lambda config, _: config.has_quantiles, "--distributional, with iqn or qr-dqn")
HEAD_IN_USE = Need(lambda config, _: config.head == config.head_kind, "--distributional")
EPSILON = Need(lambda config, _: config.uses_epsilon and not config.is_a_log, "--epsilon-greedy or --no-noisy")
NO_DECAY_SHARE = Need(lambda config, _: not config.epsilon_decay_share, "--epsilon-decay-share 0")
FIRST_VALUE = Need(
    lambda config, _: (
        (config.first_n_step and config.multi_step)
        or (config.first_priority_exponent and config.sampling_exponent)
        or config.first_discount
        or config.first_learning_rate
    ),
    "--first-n-step, --first-discount, --first-learning-rate or --first-priority-exponent",
)
PRIORITIES = Need(lambda config, _: config.sampling_exponent, "--priority, with a --priority-exponent above 0")
EVALUATION = Need(lambda config, _: config.eval_episodes, "--eval-episodes above 0")
ADAM = Need(lambda config, _: config.optimizer == "adam", "--optimizer adam")
SPR = Need(lambda config, _: config.auxiliary_loss == "spr", "--auxiliary-loss spr")
SHIFT = Need(lambda config, _: config.augmentation in ("shift", "shift-intensity"), "--augmentation shift")
CUDA = Need(lambda config, _: not config.tf32 or config.device not in ("cpu", "mps"), "a CUDA device")
