"""A policy that takes an environment's own observations one at a time, and gives its own actions."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rainbow.agent.network import Network
from rainbow.agent.policy import Policy, read_policy
from rainbow.agent.policy_file import PolicyHeader
from rainbow.backends.devices import find_device
from rainbow.envs.actions import Actions
from rainbow.envs.adapter import allowed_actions
from rainbow.envs.observations import MASK, FrameMaker, Misfit, to_reward
from rainbow.envs.previous import with_previous
from rainbow.envs.reading import leaves
from rainbow.envs.screens import FRAME_SHAPE, Preprocessor, to_grey
from rainbow.envs.stored_spaces import read_spaces, space_of_arrays
from rainbow.errors import BadInput
from rainbow.evaluation.playing import run_of
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import ATARI_ACTION_REPEAT
from rainbow.settings.parts import GivenPart, load_given_parts


class LoadedPolicy(Policy):
    def __init__(self, network: Network, header: PolicyHeader, run: RunFolder | None) -> None:
        super().__init__(network, header)
        self.run = run  # that it came from

    def player(self) -> "Player":
        """A new player. It keeps the stack of one episode, so each environment needs its own."""
        return Player(self)


def load(path: Path, device: str, parts: dict[str, GivenPart]) -> LoadedPolicy:
    policy = read_policy(path, find_device(device), load_given_parts(parts))
    return LoadedPolicy(policy.network, policy.header, run_of(path))


class Player:
    def __init__(self, policy: Policy) -> None:
        header = policy.header
        self._policy, self._has_memory = policy, header.layout.has_previous
        self._reader = _Screens(header) if header.env.game else _Observations(header)
        self._stack = np.zeros((header.network.history, *header.layout.frame_shape), header.layout.frame_dtype)
        self._action: int | None = None

    def reset(self) -> None:
        """Call this before each episode."""
        self._stack[:], self._action = 0, None
        self._reader.reset()

    def act(self, observation: Any, info: Mapping[str, Any] | None = None, reward: float | None = None) -> Any:
        """The best allowed action. Only a policy with `--memory` needs the `reward` that came with the observation."""
        try:
            if self._has_memory and self._action is not None and reward is None:
                raise Misfit("no reward, which a policy with --memory needs: act(observation, info, reward)")
            paid = to_reward(reward) if self._has_memory and self._action is not None else 0.0
            frame, paid = self._reader.read(observation, info or {}, paid)
        except Misfit as misfit:
            raise BadInput(f"the player was given {misfit}") from None
        if frame is not None:
            if self._has_memory:
                frame = with_previous(frame, self._action, paid, self._policy.network.action_count)
            self._stack = np.concatenate([self._stack[1:], frame[None]])
            self._action = self._policy.choose(self._stack[None]).item()
        assert self._action is not None
        return self._reader.own_action(self._action)


class _Screens:
    """Where `info` shows that Gymnasium plays single frames, an action is held for four, as in training."""

    def __init__(self, header: PolicyHeader) -> None:
        self._preprocess = Preprocessor(header.env.preprocessing)
        self.reset()

    def reset(self) -> None:
        self._chosen_at: int | None = None  # the frame's number
        self._skipped: dict[int, np.ndarray] = {}  # the newest screen that no action was chosen on, by number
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
        if not is_screen:
            return screen, reward
        number, self._reward = info.get("episode_frame_number"), self._reward + reward
        if number is not None and self._chosen_at is not None and 0 < number - self._chosen_at < ATARI_ACTION_REPEAT:
            self._skipped = {number: screen.copy()}
            return None, 0.0
        earlier = None if number is None else self._skipped.get(number - 1)
        screens = [to_grey(each) if each.ndim == 3 else each for each in (screen, earlier) if each is not None]
        reward, self._reward, self._chosen_at, self._skipped = self._reward, 0.0, number, {}
        return self._preprocess(*screens), reward

    def own_action(self, index: int) -> int:
        return index


class _Observations:
    def __init__(self, header: PolicyHeader) -> None:
        self._header, self._layout = header, header.layout
        self._to_frame: FrameMaker | None = None
        self._actions = Actions(spaces.Discrete(len(header.action_names)))
        if header.spaces:
            observation_space, action_space = read_spaces(header.spaces)
            self._layout = header.layout.without_previous(is_dict=next(leaves(observation_space)).key is not None)
            self._to_frame, self._actions = FrameMaker(self._layout, observation_space), Actions(action_space)

    def reset(self) -> None:
        pass

    def read(self, observation: Any, info: Mapping[str, Any], reward: float) -> tuple[np.ndarray, float]:
        return (self._to_frame or self._older_frame_maker(observation))(
            observation, self._mask(observation, info)
        ), reward

    def own_action(self, index: int) -> Any:
        return self._actions.own(index) if self._header.spaces else self._header.own_actions[index]

    def _mask(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray | bool:
        if not self._layout.mask_size:
            return True
        parts = observation if isinstance(observation, Mapping) else {}
        for given in (info.get(MASK), parts.get(MASK), parts.get("mask")):
            if given is not None:
                return allowed_actions(self._actions, given)
        warnings.warn(
            f"this policy was trained with masks; without info[{MASK!r}] it may take any action", stacklevel=4
        )
        return True

    def _older_frame_maker(self, observation: Any) -> FrameMaker:
        """Format version 1 stored no spaces. Arrays show theirs, and a lone whole number is a Discrete's."""
        space, first = space_of_arrays(observation), self._layout.inputs[0]
        if isinstance(observation, int | np.integer):
            space = spaces.Discrete(first.shape[0])
        try:
            self._to_frame = FrameMaker(self._layout, space)
            self._to_frame(observation, True)
        except (KeyError, ValueError, Misfit):
            self._to_frame = None
            raise Misfit("an observation that this older policy file cannot read; use policy.act on stacks") from None
        return self._to_frame
