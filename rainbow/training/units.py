"""Fitting a network's value scale to the replay's returns, and its input statistics to the frames seen so far."""

from collections.abc import Iterable

import numpy as np
import torch

from rainbow.agent.learner import Learner
from rainbow.agent.nets.units import Standardise
from rainbow.agent.network import Network
from rainbow.agent.seeding import seeded
from rainbow.archive import State
from rainbow.data.transitions import Transitions
from rainbow.replay import ReplayMemory
from rainbow.replay.memory import Horizon
from rainbow.settings.config import Config
from rainbow.training import input_statistics

_FIT_PERIOD_UPDATES = 100
_MARGIN = 0.1  # of the returns' range, at each end
_RATE = 0.2  # share of the way that a fit moves the value range
_SAMPLED_FRAMES, _LEAST_SAMPLED_FRAMES, _MOST_SAMPLED_BYTES = 1024, 128, 8_000_000
_SAMPLED_BONUSES = 64
_NEVER = 2**62


class Units:
    """After the first fit only the online network is changed. The target network gets its units with its weights."""

    def __init__(self, config: Config, learner: Learner, replay: ReplayMemory) -> None:
        self._config, self._learner, self._layout = config, learner, learner.online.layout
        self._replays = [] if config.is_a_log else [replay]
        vectors = [index for index, each in enumerate(self._layout.inputs) if each.kind == "vector"]
        self._statistics = {
            index: input_statistics.new_statistics(len(module.mean))
            for index, module in zip(vectors, _standardisers(learner.online), strict=False)
        }
        self._earliest_end, self._longest_episode = _NEVER, 0  # in frames
        self.reward_offset = self.bonus_offset = 0.0  # what learning leaves out of each reward, and of each bonus
        self._bonuses = [0.0, 0.0, 0.0]  # the least, the mean and the greatest, less their offset

    def observe(self, frames: np.ndarray, outcomes: np.ndarray) -> None:
        self._add_frames(frames)
        if self._config.adaptive_range and self._has_one_length:
            self._add_lengths(outcomes["episode_frames"], outcomes["terminated"] | outcomes["life_lost"])

    def observe_log(self, replay: ReplayMemory, log: Transitions) -> None:
        self._replays.append(replay)
        self._add_frames(log.frames)
        self._add_lengths(log.lengths, log.terminated[log.terminated | log.truncated])

    def is_due(self, earlier_updates: int) -> bool:
        """Whether to `find_offsets` before the next update's batch is sampled, and to `fit` before it is made."""
        return bool(self._statistics or self._config.adaptive_range) and earlier_updates % _FIT_PERIOD_UPDATES == 0

    def find_offsets(self, horizon: Horizon) -> None:
        """A constant in every reward changes no choice where all episodes have one length, and drowns what does."""
        if not self._config.adaptive_range:
            return
        least, most = _widest(each.usual_rewards() for each in self._replays)
        self.reward_offset = self._offset(least, most, most - least)
        if self._learner.extras.reward_bonus is not None:
            bonuses = self._sample_bonuses(horizon)
            low, high = bonuses.min().item(), bonuses.max().item()
            self.bonus_offset = self._offset(low, high, high - low + most - least)
            self._bonuses = [each - self.bonus_offset for each in (low, bonuses.mean().item(), high)]

    def fit(self, horizon: Horizon) -> None:
        learner = self._learner
        if self._statistics:
            fitting = _MOST_SAMPLED_BYTES // (np.prod(self._layout.frame_shape) * self._layout.frame_dtype.itemsize)
            count = int(np.clip(fitting, _LEAST_SAMPLED_FRAMES, _SAMPLED_FRAMES)) // len(self._replays)
            frames = np.concatenate([each.spread_frames(count) for each in self._replays])
            arrays = self._layout.unpack(frames)
            fitted = [input_statistics.fit(each, arrays[index]) for index, each in self._statistics.items()]
            for network in (learner.online, learner.target) if learner.updates == 0 else (learner.online,):
                for values, module in zip(fitted, _standardisers(network), strict=True):
                    self._set_inputs(module, *values)
        if self._config.adaptive_range:
            self._fit_range(horizon)

    def state_dict(self) -> State:
        return {
            "statistics": list(self._statistics.values()),
            "lengths": [self._earliest_end, self._longest_episode],
            "offsets": [self.reward_offset, self.bonus_offset],
            "bonuses": self._bonuses,
        }

    def load_state_dict(self, state: State) -> None:
        for statistics, stored in zip(self._statistics.values(), state["statistics"], strict=True):
            statistics[...] = stored
        self._earliest_end, self._longest_episode = state["lengths"]
        (self.reward_offset, self.bonus_offset), self._bonuses = state["offsets"], state["bonuses"]

    def _add_frames(self, frames: np.ndarray) -> None:
        arrays = self._layout.unpack(frames) if self._statistics else []
        for index, statistics in self._statistics.items():
            input_statistics.add_rows(statistics, np.ascontiguousarray(arrays[index]))

    def _add_lengths(self, lengths: np.ndarray, ends: np.ndarray) -> None:
        self._earliest_end = int(lengths.min(initial=self._earliest_end, where=ends))
        self._longest_episode = int(lengths.max(initial=self._longest_episode))

    @property
    def _has_one_length(self) -> bool:
        """Whether no episode has ended by itself before another's last step."""
        return self._earliest_end >= self._longest_episode

    def _offset(self, least: float, most: float, spread: float) -> float:
        """Values that do not vary yet keep theirs: a cost for each step is what drives the search for a goal."""
        return least if self._has_one_length and 0 < spread < max(least, -most) else 0.0

    @torch.no_grad()
    def _sample_bonuses(self, horizon: Horizon) -> torch.Tensor:
        """The module is left as it was."""
        network, module = self._learner.online, self._learner.extras.reward_bonus
        assert module is not None
        stacks = torch.from_numpy(self._replays[0].spread_next_stacks(_SAMPLED_BONUSES, horizon)).to(network.device)
        buffers = {name: each.clone() for name, each in module.named_buffers()}
        with seeded(0, network.device):
            return torch.func.functional_call(module, buffers, (self._learner.extras.inputs(network, stacks),))[0]

    def _set_inputs(self, module: Standardise, centre: np.ndarray, spread: np.ndarray, bend: np.ndarray) -> None:
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > np.finfo(np.float32).tiny)
        is_inherited = (module.gain != 0) & bool(self._config.init_from)  # its weights were trained for those units
        for buffer, values in ((module.mean, centre), (module.gain, gain), (module.bend, bend)):
            buffer.copy_(buffer.where(is_inherited, torch.from_numpy(values).float().to(buffer.device)))

    def _fit_range(self, horizon: Horizon) -> None:
        online, target = self._learner.online, self._learner.target
        assert online.value_scale and target.value_scale
        low, high = _widest(each.return_range(horizon.discount, self.reward_offset) for each in self._replays)
        if any(self._bonuses):  # one comes with each return of n steps, and the replay holds none
            least, mean, most = self._bonuses
            later = mean * max(0, self._replays[0].longest_horizon(horizon.discount) / horizon.n_step - 1)
            low, high = low + min(0, least) + min(0, later), high + max(0, most) + max(0, later)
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


def _widest(ranges: Iterable[tuple[float, float]]) -> tuple[float, float]:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def _standardisers(network: Network) -> list[Standardise]:
    """One for each vector input, in order; or none."""
    return [each for each in network.torso.modules() if isinstance(each, Standardise)]
