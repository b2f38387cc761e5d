"""A player's side of an Atari game that Gymnasium runs: its screens, and its numbering of the actions."""

import gc
from collections.abc import Mapping
from typing import Any

import ale_py
import gymnasium
import numpy as np

from rainbow.agent.policy_file import PolicyHeader
from rainbow.envs.atari import AtariEnv
from rainbow.envs.screens import FRAME_SHAPE, Preprocessor, to_grey
from rainbow.errors import Misfit
from rainbow.settings.config import ATARI_ACTION_REPEAT

_COLOURS_LOSE_THE_GREYS = ("air_raid",)  # several of ALE's greys share one colour there


class Screens:
    """Where `info` shows that Gymnasium plays single frames, an action is held for four, as in training."""

    def __init__(self, header: PolicyHeader, env: gymnasium.Env | None) -> None:
        self._header, self._preprocess = header, Preprocessor(header.env.preprocessing)
        self._env, self._has_looked = env and env.unwrapped, env is not None
        self.reset()

    def reset(self) -> None:
        self._chosen_at: int | None = None  # the frame's number
        self._skipped: dict[int, np.ndarray] = {}  # the newest grey screen that no action was chosen on, by number
        self._reward = 0.0

    def read(self, observation: Any, info: Mapping[str, Any], reward: float) -> tuple[np.ndarray | None, float]:
        """A frame, or None while the action is held; and the reward since the last frame."""
        screen = np.asarray(observation)
        is_screen = screen.ndim >= 2 and screen.shape[1] == 160 and screen.shape[2:] in ((), (3,))
        if screen.dtype != np.uint8 or not (is_screen or screen.shape == FRAME_SHAPE):
            raise Misfit(
                f"a {screen.dtype} array of shape {screen.shape}; give a uint8 screen, in colour or grey, "
                "or one frame of 84×84"
            )
        if not self._has_looked:
            self._env, self._has_looked = _env_that_gave(screen, info), True
        if not is_screen:
            return screen, reward
        number, self._reward = info.get("episode_frame_number"), self._reward + reward
        if number is not None and self._chosen_at is not None and 0 < number - self._chosen_at < ATARI_ACTION_REPEAT:
            is_pooled = number - self._chosen_at == ATARI_ACTION_REPEAT - 1
            self._skipped = {number: self._grey(screen)} if is_pooled else {}
            return None, 0.0
        earlier = None if number is None else self._skipped.get(number - 1)
        reward, self._reward, self._chosen_at, self._skipped = self._reward, 0.0, number, {}
        return self._preprocess(self._grey(screen), earlier), reward

    def own_action(self, index: int) -> int:
        """The environment's number for that action, as it may have all 18 where the policy had the game's own."""
        if (names := _action_names(self._env)) is None:
            return index
        if (name := self._header.action_names[index]) not in names:
            raise Misfit(f"an environment without the action {name}; make it with full_action_space=True")
        return names.index(name)

    def _grey(self, screen: np.ndarray) -> np.ndarray:
        if screen.ndim == 2:
            return screen.copy()
        if self._header.env.game not in _COLOURS_LOSE_THE_GREYS:
            return to_grey(screen)
        if isinstance(self._env, ale_py.AtariEnv) and np.array_equal(self._env.ale.getScreenRGB(), screen):
            return self._env.ale.getScreenGrayscale()
        raise Misfit('colours that do not tell this game\'s greys; make the environment with obs_type="grayscale"')


def _action_names(env: object) -> list[str] | None:
    if isinstance(env, ale_py.AtariEnv):
        return env.get_action_meanings()
    return env.action_names if isinstance(env, AtariEnv) else None


def _env_that_gave(screen: np.ndarray, info: Mapping[str, Any]) -> gymnasium.Env | None:
    """Among this process's. Neither a screen nor its info says how the actions are numbered."""

    def gave_it(console: ale_py.ALEInterface) -> bool:
        if screen.shape == FRAME_SHAPE:
            return console.getFrameNumber() == info.get("frame_number")
        return np.array_equal(screen, console.getScreenRGB() if screen.ndim == 3 else console.getScreenGrayscale())

    def matching() -> list[ale_py.AtariEnv]:
        envs = (each for each in gc.get_objects() if issubclass(type(each), ale_py.AtariEnv))
        return [each for each in envs if hasattr(each, "action_space") and gave_it(each.ale)]

    if screen.shape == FRAME_SHAPE and "frame_number" not in info:
        return None
    if len(found := matching()) > 1:
        del found
        gc.collect()  # some may be no longer in use
        found = matching()
    if len({tuple(each.get_action_meanings()) for each in found}) > 1:
        raise Misfit("a screen that environments with different actions show; say which, with policy.player(env)")
    return found[0] if found else None
