"""Which fast backends follow a setting of the learner. One that says nothing runs in plain PyTorch, off its default."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Support(NamedTuple):
    """CUDA graphs follow the setting. The hand-written CPU backend does where this says."""

    on_a_cpu: Callable[[Any, bool], bool]  # of a `Config`, and of whether the observations are Atari's frames


BOTH = Support(lambda config, is_atari: True)
GRAPHS = Support(lambda config, is_atari: False)
# Atari's frames have kernels of their own, which can shift, but are written for four frames and no layer norm.
NOT_ON_ATARI = Support(lambda config, is_atari: not is_atari)
SHIFTS = Support(lambda config, is_atari: is_atari and config.augmentation == "shift")
PLAIN_TORSOS = Support(lambda config, is_atari: config.torso in ("data-efficient", "small"))
NOT_IQN = Support(lambda config, is_atari: config.head_kind != "iqn")  # which changes what the streams read
