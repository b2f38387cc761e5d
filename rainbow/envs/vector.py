"""A `gymnasium.vector.VectorEnv`, in any of its three autoreset modes. All of its values come in batches."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from rainbow.envs import meter
from rainbow.envs.actions import Actions
from rainbow.envs.faults import users_code
from rainbow.envs.masks import mask_finder
from rainbow.envs.observations import MASK, unpack
from rainbow.errors import BadInput, Misfit
from rainbow.settings.config import EnvSettings

_STATISTICS = ("obs_rms", "return_rms")


class Shown(NamedTuple):
    observations: Any
    masks: np.ndarray | None  # bool [rows, actions]


class Step(NamedTuple):
    shown: Shown  # in the same-step mode, a copy that has ended shows its next episode
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, Any]


def take(batch: Any, rows: Any) -> Any:
    """Of arrays within dicts and tuples."""
    if isinstance(batch, Mapping):
        return {key: take(part, rows) for key, part in batch.items()}
    if isinstance(batch, tuple) and batch and not isinstance(batch[0], str):
        return tuple(take(part, rows) for part in batch)
    return None if batch is None else np.asarray(batch)[rows]


class Copies:
    """Actions count from 0. What is amiss raises `Misfit`."""

    def __init__(self, env: VectorEnv, settings: EnvSettings) -> None:
        self.env, self.count, self.mode = env, env.num_envs, _autoreset_mode(env)
        self.is_a_loop = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)  # over scalar environments
        self.actions, space = Actions(env.single_action_space), env.single_action_space
        every_action = [self.actions.own(index) for index in range(self.actions.count)]
        self._every_action = _as_batch(space, every_action)
        self._find_masks = mask_finder(env.single_observation_space, self._mask_method(), self.actions, settings)
        self._find_final_masks = mask_finder(env.single_observation_space, None, self.actions, settings)
        self._ignores_masks = settings.observation == "basic"

    def reset(self, seed: int | None = None, rows: np.ndarray | None = None) -> Shown:
        """Of all copies, or of those where bool `rows` is set, which the mode without autoreset allows."""
        with users_code():
            result = self.env.reset(seed=seed) if rows is None else self.env.reset(options={"reset_mask": rows.copy()})
        observations, info = unpack(result, 2)
        return self._shown(observations, self._find_masks(observations, info), slice(None) if rows is None else rows)

    def step(self, actions: np.ndarray) -> Step:
        meter.add(self.count)
        with users_code():
            result = self.env.step(take(self._every_action, actions))
        observations, *figures, info = unpack(result, 5)
        rewards, terminated, truncated = map(np.array, figures, (np.float64, bool, bool))
        if not rewards.shape == terminated.shape == truncated.shape == (self.count,):
            raise Misfit(f"rewards and endings that are not arrays of shape ({self.count},); give one for each copy")
        if not (np.abs(rewards) < 3e38).all():
            raise Misfit(f"the reward {rewards[~(np.abs(rewards) < 3e38)][0]}; give finite numbers")
        if "final_obs" in info and self.mode != AutoresetMode.SAME_STEP:
            raise Misfit('a final_obs, as in the same-step mode; say so in metadata["autoreset_mode"]')
        shown = self._shown(observations, self._find_masks(observations, info), slice(None))
        return Step(shown, rewards, terminated, truncated & ~terminated, info)

    def final(self, step: Step, rows: np.ndarray) -> Shown:
        """What these rows, which were truncated in this step, ended on."""
        if self.mode != AutoresetMode.SAME_STEP:
            return Shown(*take(tuple(step.shown), rows))
        if (final := step.info.get("final_obs")) is None:
            raise Misfit('no info["final_obs"] for a truncated episode; give it, as the same-step mode asks')
        if isinstance(final, list) or getattr(final, "dtype", None) == np.object_:  # one observation for each copy
            observations = _as_batch(self.env.single_observation_space, [final[row] for row in rows])
        else:
            observations = take(final, rows)
        final_info = step.info.get("final_info")
        info = {MASK: take(final_info[MASK], rows)} if isinstance(final_info, Mapping) and MASK in final_info else {}
        return self._shown(observations, self._find_final_masks(observations, info), slice(None))

    def keeps_statistics(self) -> bool:
        """Whether a wrapper around each copy does."""
        return any(map(self._each_has, _STATISTICS))

    def _shown(self, observations: Any, masks: Any, rows: Any) -> Shown:
        observations = observations if isinstance(rows, slice) else take(observations, rows)
        if masks is None or self._ignores_masks:
            return Shown(observations, None)
        return Shown(observations, self.actions.to_masks(take(masks, rows)))

    def _mask_method(self) -> Callable[[], Any] | None:
        if self._each_has("action_masks"):
            return lambda: np.array([*map(self.actions.to_mask, self.env.unwrapped.call("action_masks"))])  # type: ignore[attr-defined]
        return getattr(self.env, "action_masks", getattr(self.env.unwrapped, "action_masks", None))

    def _each_has(self, name: str) -> bool:
        return self.is_a_loop and all(self.env.unwrapped.call("has_wrapper_attr", name))  # type: ignore[attr-defined]


class FirstCopy(gymnasium.Env):
    """A vector environment's first copy, for trials and videos. Any others play along."""

    def __init__(self, env: VectorEnv, settings: EnvSettings) -> None:
        self.env, self.copies, self.metadata = env, Copies(env, settings), env.metadata
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        return self._first_of(self._keep(self.copies.reset(seed)))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = np.zeros(self.copies.count, int) if self._masks is None else self._masks.argmax(1)
        actions[0] = self.copies.actions.index(action)
        step = self.copies.step(actions)
        shown, ended = self._keep(step.shown), step.terminated | step.truncated
        observation, info = self._first_of(self.copies.final(step, np.arange(1)) if step.truncated[0] else shown)
        if self.copies.mode == AutoresetMode.DISABLED and ended.any():
            masks = self.copies.reset(rows=ended).masks
            if self._masks is not None:
                self._masks[ended] = masks
        return observation, step.rewards[0], step.terminated[0], step.truncated[0], info

    def render(self) -> Any:
        pictures = self.env.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.env.close()

    def _keep(self, shown: Shown) -> Shown:
        self._masks = None if shown.masks is None else shown.masks.copy()
        return shown

    def _first_of(self, shown: Shown) -> tuple[Any, dict[str, Any]]:
        return take(shown.observations, 0), {} if shown.masks is None else {MASK: shown.masks[0]}


def _as_batch(space: gymnasium.Space, values: list[Any]) -> Any:
    room: Any = create_empty_array(space, len(values))
    return concatenate(space, values, room)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # The attribute first, as Gymnasium's own keep their metadata in a dict that all of a class share.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise BadInput(
            f"{type(env.unwrapped).__name__} does not say when it resets a copy; "
            'set its metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode'
        ) from None
