"""One vector environment behind the interface of `EnvPool`. No step loops over its copies.

Like any other, it is restored by playing its actions again from its last reset. So that this stays quick, all copies
start anew after 10,000 rounds, or after four times the longest episode if that is more.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rainbow.digests import derive_seed
from rainbow.envs.group import IDLE, table_dtype
from rainbow.envs.masks import ALLOWS_NOTHING
from rainbow.envs.observations import MASK, FrameMaker
from rainbow.envs.previous import NO_ACTION, with_previous
from rainbow.envs.source import EnvSource
from rainbow.envs.vector import Shown, Step, take
from rainbow.errors import EnvFault, Misfit

_LEAST_ROUNDS, _LEAST_EPISODES = 10_000, 4  # between two resets


class VectorPool:
    resets_together = True
    _checksum: int

    def __init__(self, source: EnvSource, count: int, info_names: tuple[str, ...] = ()) -> None:
        """A vector environment of a fixed size has that many copies, whatever `count` says."""
        self._source, self._info_names, self._layout = source, info_names, source.own_spaces.layout
        self._copies, self._is_open = source.make_copies(count), True
        self._to_frames = FrameMaker(self._layout, self._copies.env.single_observation_space)
        self._table = np.zeros(self._copies.count, table_dtype(source.spaces, info_names))
        self.frames = self._table["frame"]

    def reset(self, seeds: dict[int, int]) -> None:
        """Of all copies, from the first of these seeds."""
        self._longest = 0
        with self._naming_the_moment():
            self._restart(next(iter(seeds.values())))

    def send(self, actions: np.ndarray, cuts: np.ndarray | bool = False) -> None:
        """No `cuts` are made, as one copy cannot be reset alone."""
        if IDLE in actions:  # it cannot sit a step out either
            allowed = self._source.spaces.layout.allowed(self.frames[:, None])
            actions = np.where(actions == IDLE, 0 if allowed is None else allowed.argmax(1), actions)
        self._table["action"] = actions

    def collect(self) -> np.ndarray:
        table = self._table
        self._played.append(table["action"].astype(np.min_scalar_type(self._copies.actions.count)))
        with self._naming_the_moment():
            step = self._copies.step(table["action"])
            self._record(step)
            self._checksum = zlib.crc32(self.frames.tobytes(), zlib.crc32(step.rewards.tobytes(), self._checksum))
            self._start_episodes(step)
        return table

    def observation(self, row: int) -> Any:
        """The newest, as the environment gave it. It holds until that row's episode ends."""
        return take(self._observations, row)

    def busy_workers(self) -> int:
        return 0

    def state_dict(self) -> dict[str, Any]:
        played = np.array(self._played).reshape(-1, len(self._table))
        return {"seed": self._seed, "played": played, "checksum": self._checksum, "longest": self._longest}

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Continue the saved episodes, or return the reason why they need a `reset`."""
        self._copies.env.close()
        self._copies = self._source.make_copies(len(self._table))  # as it may remember having been reset
        self.reset({0: state["seed"]})
        self._longest, layout = state["longest"], self._source.spaces.layout
        for actions in state["played"]:
            if layout.mask_size and not layout.allowed(self.frames[:, None])[np.arange(len(actions)), actions].all():
                break
            self._table["action"] = actions
            self.collect()
        if self._checksum == state["checksum"]:
            return None
        return "the environment cannot be saved, as the same seed and actions do not repeat its episodes"

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._copies.env.close()

    def _restart(self, seed: int) -> None:
        self._seed, self._checksum = seed, 0
        self._played: list[np.ndarray] = []
        self._steps, self._scores = np.zeros(len(self._table), np.int64), np.zeros(len(self._table))
        self._awaits_reset = np.zeros(len(self._table), bool)
        shown = self._copies.reset(seed % 2**30)  # Gymnasium's own add each copy's number to it
        self._observations, self.frames[:] = shown.observations, self._as_frames(shown, slice(None), is_first=True)

    def _record(self, step: Step) -> None:
        """In the next-step mode, the step after an episode's last only resets that copy. It is void."""
        table, void, mode = self._table, self._awaits_reset, self._copies.mode
        ended = step.terminated | step.truncated
        if (ended & void).any():
            raise Misfit('an ending on the step that resets a copy; check its metadata["autoreset_mode"]')
        self._steps += ~void
        table["reward"], table["terminated"] = np.where(void, 0, step.rewards), step.terminated
        self._scores += table["reward"]
        table["score"], table["episode_frames"], table["void"] = self._scores, self._steps, void
        for column, name in enumerate(self._info_names):
            table["info"][:, column] = np.where(void, np.nan, _numbers(step.info, name, len(table)))

        has_reset = ended if mode == AutoresetMode.SAME_STEP else void
        self._observations = step.shown.observations
        self.frames[:] = self._as_frames(step.shown, slice(None), has_reset, is_last=ended & ~has_reset)
        if len(rows := np.flatnonzero(step.truncated)):
            table["final_frame"][rows] = self._as_frames(self._copies.final(step, rows), rows, False, is_last=True)

    def _start_episodes(self, step: Step) -> None:
        """A copy that reaches the cap alone plays on, and what follows counts as a new episode."""
        table, mode, ended = self._table, self._copies.mode, step.terminated | step.truncated
        capped = ~ended & (self._steps >= self._source.settings.max_episode_frames)
        self._longest = max(self._longest, self._steps.max().item())
        restarts = (capped | ended).all() and capped.any()
        restarts = restarts or len(self._played) >= max(_LEAST_ROUNDS, _LEAST_EPISODES * self._longest)
        stopped = ~ended if restarts else capped
        table["final_frame"][stopped] = self.frames[stopped]
        table["truncated"] = step.truncated | stopped | table["void"]
        table["unfinished"] = stopped & ~capped | table["void"]
        if restarts:
            self._restart(derive_seed(self._seed, "restart"))
            return
        over = ended | capped
        self._steps[over] = self._scores[over] = 0
        self._awaits_reset = ended & (mode == AutoresetMode.NEXT_STEP)
        if mode == AutoresetMode.DISABLED and over.any():
            self.frames[over] = self._as_frames(self._copies.reset(rows=over), over, is_first=True)

    def _as_frames(self, shown: Shown, rows: Any, is_first: Any, is_last: Any = False) -> np.ndarray:
        """Nothing is played from an episode's last frame, so its mask may be missing or empty."""
        actions, rewards, masks = self._table["action"][rows], self._table["reward"][rows], shown.masks
        if (masks is None) == bool(self._layout.mask_size) and is_last is not True:
            raise Misfit(f"an {MASK} only at times; give one from every reset and step")
        if masks is not None:
            if ((is_empty := ~np.any(masks, 1, keepdims=True))[:, 0] & ~np.asarray(is_last)).any():
                raise Misfit(ALLOWS_NOTHING)
            masks = masks | is_empty
        frames = self._to_frames(shown.observations, True if masks is None else masks, (len(actions),))
        if self._source.settings.memory == "none":
            return frames
        return with_previous(frames, np.where(is_first, NO_ACTION, actions), rewards, self._copies.actions.count)

    @contextmanager
    def _naming_the_moment(self) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            moment = f"at step {len(self._played)} after the reset with seed {self._seed % 2**30}"
            raise EnvFault(f"{moment}, {self._source.settings.env} gave {misfit}") from None


def _numbers(info: dict[str, Any], name: str, count: int) -> np.ndarray:
    """Gymnasium marks the copies that have a value under `_name`, and may keep a last step's under `final_info`."""
    numbers = np.full(count, np.nan)
    for each in (info, info.get("final_info")):
        values = np.asarray(each.get(name) if isinstance(each, dict) else None)
        if isinstance(each, dict) and values.shape == (count,) and values.dtype.kind in "buif":
            numbers = np.where(each.get(f"_{name}", True), values, numbers)
    return numbers
