"""A policy that takes an environment's own observations one at a time, and gives its own actions."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rainbow.agent.loops import LoopBreaker
from rainbow.agent.network import Network
from rainbow.agent.policy import Policy, read_policy
from rainbow.agent.policy_file import PolicyHeader
from rainbow.backends.devices import find_device
from rainbow.envs.actions import Actions
from rainbow.envs.masks import allowed_actions, mask_finder, mask_method
from rainbow.envs.observations import MASK, FrameMaker, to_reward
from rainbow.envs.previous import NO_ACTION, with_previous
from rainbow.envs.reading import leaves
from rainbow.envs.stored_spaces import read_spaces, space_of_arrays
from rainbow.errors import BadInput, Misfit
from rainbow.evaluation.atari_player import Screens
from rainbow.evaluation.playing import run_of
from rainbow.runs.folder import RunFolder
from rainbow.settings.parts import GivenPart, load_given_parts


class LoadedPolicy(Policy):
    def __init__(self, network: Network, header: PolicyHeader, run: RunFolder | None) -> None:
        super().__init__(network, header)
        self.run = run  # that it came from

    def player(self, env: gymnasium.Env | None = None) -> "Player":
        """A new player. It keeps the stack of one episode, so each environment needs its own.

        From `env` it takes Atari's numbering of the actions, and the masks of an `action_masks()` method.
        """
        return Player(self, env)


def load(path: Path, device: str, parts: dict[str, GivenPart]) -> LoadedPolicy:
    policy = read_policy(path, find_device(device), load_given_parts(parts))
    return LoadedPolicy(policy.network, policy.header, run_of(path))


class Player:
    def __init__(self, policy: Policy, env: gymnasium.Env | None = None) -> None:
        header = policy.header
        self._policy, self._has_memory = policy, header.layout.has_previous
        self._reader = Screens(header, env) if header.env.game else _Observations(header, env)
        self._stack = np.zeros((header.network.history, *header.layout.frame_shape), header.layout.frame_dtype)
        self._action: int | None
        self.reset()

    def reset(self) -> None:
        """Call this before each episode."""
        self._stack[:], self._action = 0, None
        self._breaker = self._policy.header.loops and LoopBreaker(self._policy.header.loops)
        self._reader.reset()

    def act(self, observation: Any, info: Mapping[str, Any] | None = None, reward: float | None = None) -> Any:
        """The best allowed action. Only a policy with `--memory` needs the `reward` that came with the observation."""
        try:
            return self._act(observation, info or {}, reward)
        except Misfit as misfit:
            raise BadInput(f"the player was given {misfit}") from None

    def _act(self, observation: Any, info: Mapping[str, Any], reward: float | None) -> Any:
        if self._has_memory and self._action is not None and reward is None:
            raise Misfit("no reward, which a policy with --memory needs: act(observation, info, reward)")
        paid = to_reward(reward) if self._has_memory and self._action is not None else 0.0
        frame, paid = self._reader.read(observation, info, paid)
        if frame is not None:
            if self._has_memory:
                previous = NO_ACTION if self._action is None else self._action
                frame = with_previous(frame[None], [previous], [paid], self._policy.network.action_count)[0]
            self._stack = np.concatenate([self._stack[1:], frame[None]])
            if self._breaker:
                self._action = self._policy.choose_in_episodes(self._stack[None], [self._breaker]).item()
            else:
                self._action = self._policy.choose(self._stack[None]).item()
        assert self._action is not None
        return self._reader.own_action(self._action)


class _Observations:
    def __init__(self, header: PolicyHeader, env: gymnasium.Env | None) -> None:
        self._header, self._layout = header, header.layout
        observation_space: spaces.Space = spaces.Dict()
        self._to_frame: FrameMaker | None = None
        self._actions = Actions(spaces.Discrete(len(header.action_names)))
        if header.spaces:
            observation_space, action_space = read_spaces(header.spaces)
            self._layout = header.layout.without_previous(is_dict=next(leaves(observation_space)).key is not None)
            self._to_frame, self._actions = FrameMaker(self._layout, observation_space), Actions(action_space)
        self._find_mask = mask_finder(observation_space, mask_method(env), self._actions, header.env)

    def reset(self) -> None:
        pass

    def read(self, observation: Any, info: Mapping[str, Any], reward: float) -> tuple[np.ndarray, float]:
        return (self._to_frame or self._older_frame_maker(observation))(
            observation, self._mask(observation, info)
        ), reward

    def own_action(self, index: int) -> Any:
        if self._header.env.is_a_log:
            return json.loads(self._header.action_names[index])
        return self._actions.own(index) if self._header.spaces else self._header.own_actions[index]

    def _mask(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray | bool:
        if not self._layout.mask_size:
            has_mask = info.get(MASK) is not None and self._header.env.observation != "basic"
            if has_mask and not allowed_actions(self._actions, info[MASK]).all():
                raise Misfit(f"an {MASK}, and this policy was trained without any; use policy.act(stacks, masks)")
            return True
        if (given := self._find_mask(observation, info)) is not None:
            return allowed_actions(self._actions, given)
        warnings.warn(
            f"this policy was trained with masks; without info[{MASK!r}] it may take any action", stacklevel=5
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
