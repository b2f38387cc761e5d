"""Fitting a network's value scale to the replay's returns, and its input statistics to the frames seen so far."""

import numpy as np
import torch

from rainbow.agent.learner import Learner
from rainbow.agent.nets.units import Standardise
from rainbow.agent.network import Network
from rainbow.archive import State
from rainbow.jit import compiled
from rainbow.replay import ReplayMemory
from rainbow.settings.config import Config

_FIT_PERIOD_UPDATES = 100
_MARGIN = 0.1  # of the returns' range, at each end
_RATE = 0.2  # share of the way that a fit moves the value range
_COUNT, _MEAN, _SQUARES, _LOW, _HIGH, _HAS_THIRD_VALUE = range(6)


class Units:
    """After the first fit only the online network is changed. The target network gets its units with its weights."""

    def __init__(self, config: Config, learner: Learner, memory: ReplayMemory) -> None:
        self._config, self._learner, self._memory, self._layout = config, learner, memory, learner.online.layout
        vectors = [index for index, each in enumerate(self._layout.inputs) if each.kind == "vector"]
        self._statistics = {
            index: np.zeros((6, len(module.mean)))
            for index, module in zip(vectors, _standardisers(learner.online), strict=False)
        }

    def observe(self, frames: np.ndarray) -> None:
        if self._statistics:
            arrays = self._layout.unpack(frames)
            for index, statistics in self._statistics.items():
                _add_rows(statistics, np.ascontiguousarray(arrays[index]))

    def is_due(self, earlier_updates: int) -> bool:
        """Whether to `fit` before the next update."""
        return bool(self._statistics or self._config.adaptive_range) and earlier_updates % _FIT_PERIOD_UPDATES == 0

    def fit(self, discount: float) -> None:
        learner = self._learner
        for network in (learner.online, learner.target) if learner.updates == 0 else (learner.online,):
            for statistics, module in zip(self._statistics.values(), _standardisers(network), strict=True):
                self._fit_inputs(statistics, module)
        if self._config.adaptive_range:
            self._fit_range(discount)

    def state_dict(self) -> State:
        return {"statistics": list(self._statistics.values())}

    def load_state_dict(self, state: State) -> None:
        for statistics, stored in zip(self._statistics.values(), state["statistics"], strict=True):
            statistics[...] = stored

    def _fit_inputs(self, statistics: np.ndarray, module: Standardise) -> None:
        """A feature with two values, such as a rare flag, is divided by their distance, and not by its deviation."""
        deviation = np.sqrt(statistics[_SQUARES] / statistics[_COUNT])
        spread = np.where(statistics[_HAS_THIRD_VALUE], deviation, statistics[_HIGH] - statistics[_LOW])
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > np.finfo(np.float32).tiny)
        is_inherited = (module.gain != 0) & bool(self._config.init_from)  # its weights were trained for those units
        for buffer, values in ((module.mean, statistics[_MEAN]), (module.gain, gain)):
            buffer.copy_(buffer.where(is_inherited, torch.from_numpy(values).float().to(buffer.device)))

    def _fit_range(self, discount: float) -> None:
        config, online, target = self._config, self._learner.online, self._learner.target
        assert online.value_scale and target.value_scale
        low, high = self._memory.return_range(discount)
        if config.reward_bonus != "none":  # which the replay does not hold
            low, high = min(low, config.value_min), max(high, config.value_max)
        if low == high:  # no reward yet
            return
        first, last = online.head_range
        scale = (1 + 2 * _MARGIN) * (high - low) / (last - first)
        offset = low - _MARGIN * (high - low) - scale * first
        is_first = not online.value_scale.is_fitted
        for each in (online.value_scale, target.value_scale) if is_first else (online.value_scale,):
            for buffer, goal in ((each.scale, scale), (each.offset, offset)):
                buffer.fill_(goal if is_first else buffer.item() + _RATE * (goal - buffer.item()))
            each.is_fitted.fill_(True)


def _standardisers(network: Network) -> list[Standardise]:
    """One for each vector input, in order; or none."""
    return [each for each in network.torso.modules() if isinstance(each, Standardise)]


@compiled()
def _add_rows(statistics: np.ndarray, rows: np.ndarray) -> None:
    """Welford's running mean and sum of squared deviations, and the extremes, for each column."""
    for row in rows:
        for column, value in enumerate(row):
            each = statistics[:, column]
            if each[_COUNT] == 0:
                each[_LOW] = each[_HIGH] = value
            if each[_LOW] != each[_HIGH] and value != each[_LOW] and value != each[_HIGH]:
                each[_HAS_THIRD_VALUE] = 1
            each[_LOW], each[_HIGH] = min(each[_LOW], value), max(each[_HIGH], value)
            each[_COUNT] += 1
            change = value - each[_MEAN]
            each[_MEAN] += change / each[_COUNT]
            each[_SQUARES] += change * (value - each[_MEAN])
