"""A log in the terms of an environment: its frames, and its numbering of the actions."""

import json
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from rainbow.data.columns import as_observations
from rainbow.data.log import Log
from rainbow.digests import digest
from rainbow.envs.actions import MOST_COMBINATIONS, Actions
from rainbow.envs.masks import mask_finder
from rainbow.envs.observations import FrameMaker
from rainbow.envs.previous import NO_ACTION, with_previous
from rainbow.envs.reading import Seen, choose_layout
from rainbow.envs.spaces import Spaces
from rainbow.envs.stored_spaces import read_spaces, store_spaces
from rainbow.envs.vector import take
from rainbow.errors import BadInput, Misfit
from rainbow.settings.config import EnvSettings

_HELD_OUT_ONE_IN = 10
_SAMPLED_ROWS = 1000


class Transitions(NamedTuple):
    """One episode after another."""

    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_frames: np.ndarray  # one for each that is `truncated`

    @property
    def lengths(self) -> np.ndarray:
        """Of the episodes."""
        return np.diff(np.flatnonzero(self.terminated | self.truncated), prepend=-1)

    @property
    def checksum(self) -> str:
        return digest(*(np.ascontiguousarray(each).reshape(-1).data for each in self))[:16]

    def split(self) -> tuple["Transitions", "Transitions"]:
        """To learn from, and to hold out: every tenth episode. With fewer, the last tenth of the steps."""
        count, lengths = len(self.actions), self.lengths
        if len(lengths) >= _HELD_OUT_ONE_IN:
            is_held = np.repeat(np.arange(len(lengths)) % _HELD_OUT_ONE_IN == _HELD_OUT_ONE_IN // 2, lengths)
        else:
            is_held = np.arange(count) >= count - count // _HELD_OUT_ONE_IN
        return self._only(~is_held), self._only(is_held)

    def _only(self, kept: np.ndarray) -> "Transitions":
        is_cut = kept & np.r_[~kept[1:], False] & ~(self.terminated | self.truncated)
        rows = np.flatnonzero(truncated := kept & self.truncated | is_cut)
        final_frames = self.frames[np.minimum(rows + 1, len(kept) - 1)]
        final_frames[~is_cut[rows]] = self.final_frames[kept[self.truncated]]
        columns = [*(each[kept] for each in (*self[:4], truncated)), final_frames]
        return Transitions(*columns)


def spaces_of(log: Log, settings: EnvSettings, words: tuple[str, ...], name: str) -> Spaces:
    """Where there is no environment. A policy then chooses among the actions that the log has."""
    logged = [log.distinct_actions[place] for place in np.unique(log.actions[log.is_step])]
    for action in logged:
        is_unlike = isinstance(action, str) != isinstance(logged[0], str) or np.shape(action) != np.shape(logged[0])
        if is_unlike or np.asarray(action).dtype.kind == "f":
            place = log.place(np.argmax(log.actions == log.distinct_actions.index(action)).item())
            raise BadInput(f"{place} has the action {action!r:.50}; all must be whole numbers, or all words")
    if not 2 <= len(logged) <= MOST_COMBINATIONS:
        raise BadInput(
            f"{name} has {len(logged):,} distinct action(s), and a log alone needs 2 to {MOST_COMBINATIONS:,}"
        )
    if words and isinstance(logged[0], str):
        logged = [number for number, word in enumerate(words) if word in logged]
    env: gymnasium.Env = gymnasium.Env()
    env.observation_space, env.action_space = (
        log.space or _space_of(log.observations),
        spaces.Discrete(len(logged) or 1),
    )
    sample = take(log.observations, slice(None, None, max(1, len(log.actions) // _SAMPLED_ROWS)))
    seen: Seen = {} if log.space else {None: sample.reshape(len(sample), -1).astype(np.float64)}
    layout = choose_layout(env, settings, 0, seen)
    names = [json.dumps(action, ensure_ascii=False) for action in sorted(logged)]
    return Spaces(layout, names, ends_soon=True, stored=store_spaces(env))


def to_transitions(log: Log, own: Spaces, settings: EnvSettings, words: tuple[str, ...], name: str) -> Transitions:
    """`own` is without what `--memory` adds."""
    is_step, is_cut = log.is_step, log.is_last & ~log.terminated
    if not is_step.any():
        raise BadInput(f"{name} has no step: each episode has one row, and none is terminated")
    indices = np.array([*own.action_indices(log.distinct_actions, words), NO_ACTION])[log.actions]
    if len(rows := np.flatnonzero(is_step & (indices < 0))):
        action = log.distinct_actions[log.actions[rows[0]]]
        raise BadInput(f"{log.place(rows[0])} has {own.why_no_action(action, words)}")
    if len(rows := np.flatnonzero(is_step & ~(np.abs(log.rewards) < 3e38))):
        raise BadInput(f"{log.place(rows[0])} has the reward {log.rewards[rows[0]]:g}, which float32 cannot hold")

    space, action_space = read_spaces(own.stored)
    observations = as_observations(log, space, own.trial_ranges, name) if log.columns else log.observations
    masks = _masks(log, observations, indices, space, Actions(action_space), settings) if own.layout.mask_size else None
    frames = _as_frames(log, FrameMaker(own.layout, space), observations, masks, np.arange(len(indices)))
    if settings.memory != "none":
        previous = np.where(np.r_[True, log.is_last[:-1]], NO_ACTION, np.roll(indices, 1))
        frames = with_previous(frames, previous, np.roll(log.rewards, 1), own.action_count)
    truncated = np.r_[is_cut[1:] & ~log.is_last[:-1], False]
    columns = [each[is_step] for each in (frames, indices, log.rewards.astype(np.float32), log.terminated, truncated)]
    columns.append(frames[1:][truncated[:-1]])
    return Transitions(*columns)


def _space_of(observations: np.ndarray) -> spaces.Space:
    is_bytes = observations.dtype == np.uint8
    low, high = (0, 255 if observations.max() > 1 else 1) if is_bytes else (-np.inf, np.inf)
    dtype = observations.dtype if is_bytes or observations.dtype == np.float32 else np.float64
    return spaces.Box(low, high, observations.shape[1:] or (1,), dtype)


def _masks(
    log: Log, observations: Any, indices: np.ndarray, space: spaces.Space, actions: Actions, settings: EnvSettings
) -> np.ndarray:
    """Where the observation does not hold the mask, only the logged action is known to have been allowed."""
    taken = (indices[:, None] == np.arange(actions.count)) & log.is_step[:, None]
    given = mask_finder(space, None, actions, settings)(observations, {})
    try:
        masks = taken if given is None else actions.to_masks(np.asarray(given))
    except Misfit as misfit:
        raise BadInput(f"{log.place(0)} or a later one has {misfit}") from None
    if len(rows := np.flatnonzero((taken & ~masks).any(1))):
        raise BadInput(f"{log.place(rows[0])} has an action that its mask forbids")
    return masks | ~masks.any(1, keepdims=True)


def _as_frames(
    log: Log, to_frames: FrameMaker, observations: Any, masks: np.ndarray | None, rows: np.ndarray
) -> np.ndarray:
    """Rows that do not fit are halved until the first of them stands alone."""
    try:
        return to_frames(take(observations, rows), True if masks is None else masks[rows], (len(rows),))
    except Misfit as misfit:
        for half in np.array_split(rows, 2) if len(rows) > 1 else []:
            _as_frames(log, to_frames, observations, masks, half)
        raise BadInput(f"{log.place(rows[0])} does not fit the environment, as it has {misfit}") from None
