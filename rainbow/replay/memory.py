"""The replay's interface: it checks what it is given, and joins the tree, the windows and the frames."""

import math
import operator
import os
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rainbow.replay import disk, tree, windows
from rainbow.replay.frames import CompressedFrames, FrameStore, RawFrames, RemoteFrames
from rainbow.replay.returns import RECENT_STEPS, return_range, usual_rewards

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Batch(NamedTuple):
    obs: np.ndarray  # [batch, history, *frame_shape]
    actions: np.ndarray  # int64 [batch]
    returns: np.ndarray  # float32 [batch]: the discounted rewards of the window
    discounts: np.ndarray  # float32 [batch]: the weight of next_obs's value; 0 after a terminal or a lost life
    next_obs: np.ndarray  # the stack that the window ends on; zeros after a terminal or a lost life
    weights: np.ndarray  # float32 [batch]: importance weights, at most 1
    ids: np.ndarray  # int64 [batch], for `update_priorities`


class Horizon(NamedTuple):
    """How returns are built. Any n up to the replay's own will do, as a shorter window lies within the longest."""

    n_step: int
    discount: float


class Future(NamedTuple):
    """The k steps that were played from each sample on. All is zero past the end of a life or a game."""

    actions: np.ndarray  # int64 [batch, k]: the first is the sample's own
    rewards: np.ndarray  # float32 [batch, k]
    obs: np.ndarray  # [batch, k, history, *frame_shape]: the stack that each action led to
    mask: np.ndarray  # float32 [batch, k]: 1 where `obs` holds a stack


class ReplayMemory:
    """Prioritized n-step replay that stores one frame a step. With `priority_exponent=0` it is uniform."""

    def __init__(
        self,
        capacity: int = 1_000_000,
        frame_shape: tuple[int, ...] = (84, 84),
        history: int = 4,
        n_step: int = 3,
        discount: float = 0.99,
        priority_exponent: float = 0.5,
        num_envs: int = 1,
        storage: str = "raw",
        seed: int = 0,
        frame_dtype: DTypeLike = np.uint8,
    ) -> None:
        capacity, history, n_step, num_envs = map(operator.index, (capacity, history, n_step, num_envs))
        self._frame_shape = tuple(map(operator.index, frame_shape))
        self._frame_dtype = np.dtype(frame_dtype)
        if min(history, n_step, num_envs, *self._frame_shape) < 1 or history > 255:
            raise ValueError("n_step, num_envs and frame_shape must be at least 1, and history from 1 to 255")
        if capacity < (least := (history + n_step) * num_envs):
            raise ValueError(f"capacity must be at least (history + n_step) × num_envs = {least}, not {capacity}")
        if not 0 <= discount <= 1 or not 0 <= priority_exponent <= 4:
            raise ValueError("discount must be in [0, 1], and priority_exponent in [0, 4]")
        if storage not in ("raw", "compressed"):
            raise ValueError(f"storage must be 'raw' or 'compressed', not {storage!r}")
        if self._frame_dtype.kind not in "buif":
            raise ValueError(f"frame_dtype must be a boolean, integer or float type, not {self._frame_dtype}")
        self._capacity, self._history, self._n_step, self._num_envs = capacity, history, n_step, num_envs
        self._discount, self._exponent, self._storage = float(discount), float(priority_exponent), storage

        frame_bytes = math.prod(self._frame_shape) * self._frame_dtype.itemsize
        self._remote: RemoteFrames | None = None
        self.frames: FrameStore = (
            RawFrames(capacity, frame_bytes) if storage == "raw" else CompressedFrames(capacity, frame_bytes, num_envs)
        )
        self._final_frames: OrderedDict[int, np.ndarray] = OrderedDict()  # by the id of a step that was cut short
        self._none_void = np.zeros(num_envs, bool)
        self._transitions = np.zeros(capacity, windows.TRANSITION)
        self._streams = np.zeros(num_envs, windows.STREAM)
        self._tree = tree.new_tree(capacity)
        self._added = 0
        self._generator = np.random.default_rng(seed)

    def __len__(self) -> int:
        """The transitions held, including the few at either end that cannot be sampled."""
        return min(self._added, self._capacity)

    @property
    def nbytes(self) -> int:
        """The RAM that the stored transitions take."""
        final_frames = sum(frame.nbytes for frame in self._final_frames.values())
        return self.frames.nbytes + final_frames + self._transitions.nbytes + self._tree.nbytes

    def add(
        self,
        frames: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        final_frames: ArrayLike | None = None,
        life_lost: ArrayLike | None = None,
        void: ArrayLike | None = None,
    ) -> None:
        """Store one step of every environment. Each argument has a leading `num_envs` axis.

        `frames` are the newest frames that `actions` were chosen on. After `terminated` or `truncated`, that
        environment's next frame starts a new game. `final_frames` is read only where `truncated` is set.
        A `void` step follows an episode's last, only resets its environment, and is never sampled.
        """
        frames = self._checked("frames", frames, self._frame_dtype, self._frame_shape)
        actions = self._checked("actions", actions, np.int64)
        rewards = self._checked("rewards", rewards, np.float32)
        terminated = self._checked("terminated", terminated, np.bool_)
        truncated = self._checked("truncated", truncated, np.bool_)
        life_lost = terminated if life_lost is None else self._checked("life_lost", life_lost, np.bool_)
        void = self._none_void if void is None else self._checked("void", void, np.bool_)
        if not np.isfinite(rewards).all():
            raise ValueError(f"rewards must be finite, not {rewards}")
        if actions.min() < 0 or actions.max() >= 2**31:
            raise ValueError(f"actions must be from 0 to 2**31 − 1, not {actions}")
        if cut_short := np.flatnonzero(truncated & ~(terminated | life_lost | void)).tolist():
            if final_frames is None:
                raise ValueError("a truncated game needs final_frames, the frame to bootstrap from")
            final_frames = self._checked("final_frames", final_frames, self._frame_dtype, self._frame_shape)
            self._final_frames.update({self._added + env: final_frames[env].copy() for env in cut_short})

        windows.append(
            self._transitions, self._streams, self._tree, self._added,
            actions, rewards, terminated, truncated, life_lost, void, self._history, self._n_step,
        )  # fmt: skip
        self.frames.write(self._added, frames.reshape(self._num_envs, -1).view(np.uint8))
        self._added += self._num_envs
        while self._final_frames and next(iter(self._final_frames)) < self._added - self._capacity:
            self._final_frames.popitem(last=False)

    def sample(self, batch_size: int, beta: float = 0.4) -> Batch:
        """Draw in proportion to priority, one transition from each of `batch_size` equal shares."""
        if batch_size < 1 or not 0 <= beta <= 1:
            raise ValueError(f"batch_size must be at least 1 and beta in [0, 1], not {batch_size} and {beta}")
        return self.sample_into(None, batch_size, beta)

    def update_priorities(self, ids: ArrayLike, losses: ArrayLike) -> None:
        """Set priorities from raw losses. Ids that have left the replay since they were sampled are ignored."""
        if hasattr(losses, "detach"):  # a tensor: keep its numbers, and never its graph
            losses = losses.detach().tolist()
        ids, losses = np.asarray(ids), np.asarray(losses, np.float64)
        if ids.ndim != 1 or ids.shape != losses.shape or ids.dtype.kind not in "iu":
            raise ValueError(f"give integer ids and one loss for each, not {ids.dtype} {ids.shape} and {losses.shape}")
        bad = windows.rescore(self._tree, ids.astype(np.int64), losses, self._added, self._exponent)
        if bad >= 0:
            raise ValueError(f"id {ids[bad]}, loss {losses[bad]}: ids come from sample, and losses are finite and ≥ 0")

    def save(self, folder: str | os.PathLike) -> None:
        """Write everything into `folder`. An earlier save there stays whole until this one is."""
        disk.save_replay(Path(folder), self._arguments(), self.state_dict(), self.frames, self.held_ids())

    @classmethod
    def load(cls, folder: str | os.PathLike, storage: str | None = None) -> "ReplayMemory":
        """A replay that continues exactly as the saved one would have, optionally in the other storage."""
        arguments, state, chunks = disk.read_replay(Path(folder))
        arguments["storage"] = storage or arguments["storage"]
        replay = cls(**arguments)
        replay.load_state_dict(state)
        disk.read_chunks(Path(folder), chunks, replay.frames)
        return replay

    # The rest is for the trainer, and is not public.

    def fill(
        self,
        frames: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        final_frames: np.ndarray,
    ) -> None:
        """As `add` for each step in turn, into an empty replay of one environment. Only a cut has a final frame."""
        steps = actions, rewards, terminated, truncated
        windows.append_in_turn(self._transitions, self._streams, self._tree, *steps, self._history, self._n_step)
        self.frames.write(0, frames.reshape(len(frames), -1).view(np.uint8))
        self._final_frames.update(zip(np.flatnonzero(truncated).tolist(), final_frames, strict=True))
        self._added = len(actions)

    def keep_frames_in(self, store: RemoteFrames) -> None:
        """Only for an empty replay. Its stacks are from now on int64 [..., history]: row numbers in `store`."""
        self.frames = self._remote = store

    @property
    def num_envs(self) -> int:
        return self._num_envs

    @property
    def exponent(self) -> float:
        return self._exponent

    def use_exponent(self, exponent: float) -> None:
        """Change α, also for the priorities that are held. It cannot change from or to 0."""
        if exponent != self._exponent:
            tree.leaves(self._tree)[: len(self)] **= exponent / self._exponent
            tree.rebuild(self._tree)
            self._exponent = exponent

    def sample_into(
        self,
        stacks: np.ndarray | None,
        batch_size: int,
        beta: float,
        horizon: Horizon | None = None,
        reward_offset: float = 0.0,
    ) -> Batch:
        """As `sample`. If `stacks` [2, batch, history, *frame_shape] is given, it receives `obs` and `next_obs`.

        `reward_offset` is taken off every reward.
        """
        n_step, discount = horizon or (self._n_step, self._discount)
        if not 1 <= n_step <= self._n_step:
            raise ValueError(f"a window has 1 to {self._n_step} steps, not {n_step}")
        if self._tree[tree.ROOT, tree.SUM] == 0:
            raise ValueError(f"nothing can be sampled yet: no transition has its {self._n_step}-step window complete")
        ids, weights = windows.draw(self._tree, self._generator.random(batch_size), self._added, float(beta))
        actions, returns, discounts, frame_ids, cut_short = windows.read(
            self._transitions, ids, self._num_envs, self._history, n_step, float(discount), float(reward_offset)
        )
        obs, next_obs = self._stacks(frame_ids, stacks)
        self._end_on_final_frames(next_obs, cut_short)
        return Batch(obs, actions, returns, discounts, next_obs, weights, ids)

    def future(self, ids: np.ndarray, steps: int) -> Future:
        """For ids that have just been sampled. A step that is too new to be known counts as past the end."""
        known = windows.known_steps(self._transitions, self._tree, ids, self._num_envs, self._n_step, steps)
        step_ids = ids[:, None] + self._num_envs * np.arange(steps)
        # Each step is read as a window of its own. One that is not known reads the sample again, and is masked.
        step_ids = np.where(known, step_ids, ids[:, None]).reshape(-1)
        actions, rewards, goes_on, (_, frame_ids), cut_short = windows.read(
            self._transitions, step_ids, self._num_envs, self._history, 1, 1.0, 0.0
        )
        obs = self._stacks(frame_ids)
        self._end_on_final_frames(obs, cut_short)
        columns = [column.reshape(*known.shape, *column.shape[1:]) for column in (actions, rewards, obs, goes_on)]
        for column in columns:
            column[~known] = 0
        return Future(*columns)

    def return_range(self, discount: float, reward_offset: float = 0.0) -> tuple[float, float]:
        return return_range(self._transitions, self._added, self._num_envs, float(discount), float(reward_offset))

    def usual_rewards(self) -> tuple[float, float]:
        return usual_rewards(self._transitions["reward"][: len(self)])

    def longest_horizon(self, discount: float) -> float:
        """The greatest return of a recent step, if every reward were 1."""
        _, recent = self.newest(RECENT_STEPS)
        recent["reward"] = 1
        return return_range(recent, len(recent), self._num_envs, float(discount), 0.0)[1]

    def newest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids and a copy of the records of about that many transitions, in whole rounds."""
        rounds = max(1, min(count, len(self)) // self._num_envs)
        ids = np.arange(self._added - rounds * self._num_envs, self._added)
        return ids, self._transitions[ids % self._capacity]

    def frames_of(self, ids: np.ndarray) -> np.ndarray:
        """[*ids.shape, *frame_shape], on the host."""
        return self.frames.gather(ids.reshape(-1)).view(self._frame_dtype).reshape(*ids.shape, *self._frame_shape)

    def spread_frames(self, count: int) -> np.ndarray:
        return self.frames_of(_spread(self.held_ids(), count))

    def spread_next_stacks(self, count: int, horizon: Horizon) -> np.ndarray:
        """Those that some samples would bootstrap from. This draws no random number."""
        ids, _ = windows.draw(self._tree, np.full(count, 0.5), self._added, 0.0)
        *_, (_, frame_ids), cut_short = windows.read(
            self._transitions, ids, self._num_envs, self._history, horizon.n_step, 1.0, 0.0
        )
        stacks = self.frames_of(frame_ids)
        for row, last_id in cut_short:
            stacks[row, -1] = self._final_frames[last_id]
        return stacks

    def held_ids(self) -> range:
        return range(self._added - len(self), self._added)

    def abandon_episodes(self) -> None:
        """Treat the next frames as new games. The windows still open are never sampled."""
        self._streams[:] = 0

    def state_dict(self) -> dict[str, Any]:
        """Everything but the frames."""
        transitions, leaves = self._transitions[: len(self)], tree.leaves(self._tree)[: len(self)]
        final_frames = np.array(list(self._final_frames.values()), self._frame_dtype)
        return {
            "added": self._added,
            "transitions": {name: transitions[name] for name in windows.TRANSITION.names or ()},
            "streams": {name: self._streams[name] for name in windows.STREAM.names or ()},
            "priorities": leaves[:, tree.SUM],
            "exponent": self._exponent,
            "measured": leaves[:, tree.MEASURED] > 0,
            "final_ids": list(self._final_frames),
            "final_frames": final_frames,
            "generator": self._generator.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Only for a replay that is still empty, or holds the same transitions."""
        self._added = state["added"]
        self._exponent = state.get("exponent", self._exponent)  # in earlier releases it never changed
        for name, column in state["transitions"].items():
            self._transitions[name][: len(self)] = column
        for name, column in state["streams"].items():
            self._streams[name] = column
        leaves = tree.leaves(self._tree)[: len(self)]
        leaves[:, tree.SUM] = state["priorities"]
        leaves[:, tree.MEASURED] = state["priorities"] * state["measured"]
        tree.rebuild(self._tree)
        self._final_frames = OrderedDict(zip(state["final_ids"], map(np.array, state["final_frames"]), strict=True))
        self._generator.bit_generator.state = state["generator"]

    def _stacks(self, frame_ids: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if self._remote:
            return self._remote.row_numbers(frame_ids)
        out = np.empty((*frame_ids.shape, *self._frame_shape), self._frame_dtype) if out is None else out
        self.frames.gather(frame_ids.reshape(-1), out.reshape(frame_ids.size, -1).view(np.uint8))
        return out

    def _end_on_final_frames(self, stacks: np.ndarray, cut_short: list[tuple[int, int]]) -> None:
        if cut_short:
            frames = np.array([self._final_frames[last_id] for _, last_id in cut_short])
            if self._remote:
                frames = self._remote.upload(frames.reshape(len(frames), -1).view(np.uint8))
            stacks[[row for row, _ in cut_short], -1] = frames

    def _arguments(self) -> dict[str, Any]:
        return {
            "capacity": self._capacity,
            "frame_shape": self._frame_shape,
            "history": self._history,
            "n_step": self._n_step,
            "discount": self._discount,
            "priority_exponent": self._exponent,
            "num_envs": self._num_envs,
            "storage": self._storage,
            "frame_dtype": self._frame_dtype.name,
        }

    def _checked(self, name: str, value: ArrayLike, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> np.ndarray:
        array = np.asarray(value)
        if array.shape != (self._num_envs, *shape):
            raise ValueError(f"{name} must have the shape {(self._num_envs, *shape)}, not {array.shape}")
        if array.dtype == dtype:
            return np.ascontiguousarray(array)
        converted = array.astype(dtype, order="C")
        if converted.dtype.kind != "f" and (array.dtype.kind == "f" or not np.array_equal(converted, array)):
            raise ValueError(f"{name} must be {converted.dtype}, not {array.dtype}")
        return converted


def _spread(ids: range, count: int) -> np.ndarray:
    """One from each of up to `count` equal spans. Most stay the same as the range grows, and none follows a period."""
    span = 1 << ((len(ids) - 1) // count).bit_length()
    spans = np.arange(ids.start // span, ids.stop // span + 1)
    chosen = spans * span + (spans * _GOLDEN_RATIO % 1 * span).astype(np.int64)
    return chosen[(chosen >= ids.start) & (chosen < ids.stop)]
