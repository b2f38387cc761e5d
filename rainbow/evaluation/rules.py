"""Scoring a hand-written rule on the very episodes that a policy would play."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from rainbow.envs.adapter import GymnasiumAdapter
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.episodes import Episode, play_episode
from rainbow.evaluation.playing import Asked
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.records import Record
from rainbow.settings.config import EnvSettings

Rule = Callable[[Any], Any]  # from the environment's own observation to its own action


def rule_source(asked: Asked) -> EnvSource:
    if "env" not in asked.settings:
        raise BadInput('a function needs an environment to play, as in evaluate(rule, env="CartPole-v1")')
    return EnvSource(asked.env(EnvSettings(all_masks=True)), asked.factory)


def play_rule(rule: Rule, source: EnvSource, protocol: Protocol) -> Record:
    """One episode after another, so the rule may keep state."""
    indices = {_numbers(json.loads(name)): index for index, name in enumerate(source.spaces.action_names)}
    episodes: list[Episode] = []
    with closing(source.make()) as env:
        assert isinstance(env, GymnasiumAdapter)

        def choose(_: np.ndarray) -> int:
            if (action := indices.get(_numbers(own := rule(env.observation)))) is None:
                raise BadInput(f"the function gave {own!r:.100}, which is not in {env.env.action_space}")
            return action

        frames = 0
        while protocol.starts_another(len(episodes), frames):
            episodes.append(play_episode(env, source.spaces, choose, protocol.epsilon, protocol.seed, len(episodes)))
            frames += episodes[-1].frames
    return {"step": 0} | protocol.report(source.settings, episodes)


def _numbers(action: Any) -> tuple:
    """Flat, so that True finds the action 1, and a list finds an array."""
    if isinstance(action, list | tuple):
        return tuple(number for part in action for number in _numbers(part))
    array = np.asarray(action)
    return tuple(array.ravel().tolist()) if array.dtype.kind in "buif" else ()
