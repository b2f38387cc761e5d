"""Where an environment keeps its action mask."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rainbow.envs.actions import Actions
from rainbow.envs.faults import users_code
from rainbow.envs.observations import MASK
from rainbow.errors import Misfit
from rainbow.settings.config import EnvSettings

ALLOWS_NOTHING = f"an {MASK} that allows nothing; allow an action, or end the episode"


def allowed_actions(actions: Actions, given: Any) -> np.ndarray:
    if not (mask := actions.to_mask(given)).any():
        raise Misfit(ALLOWS_NOTHING)
    return mask


def mask_method(env: gymnasium.Env | None) -> Any:
    return env.get_wrapper_attr("action_masks") if env is not None and env.has_wrapper_attr("action_masks") else None


def mask_finder(
    space: spaces.Space, method: Any, actions: Actions, settings: EnvSettings
) -> Callable[[Any, Mapping[str, Any]], Any]:
    """A function from an observation of `space` and its info to the action mask, or to None if there is none."""
    is_dict = isinstance(space, spaces.Dict)
    is_mask = isinstance(space, spaces.Dict) and "mask" in space.spaces and actions.fits_as_mask(space["mask"])
    keys = [MASK, "mask"] if settings.all_masks and is_mask else [MASK]

    def find(observation: Any, info: Mapping[str, Any]) -> Any:
        if MASK in info:
            return info[MASK]
        for key in keys if is_dict and isinstance(observation, Mapping) else []:
            if key in observation:
                return observation[key]
        if not (settings.all_masks and callable(method)):
            return None
        with users_code():
            return method()

    return find
