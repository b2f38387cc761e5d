"""Scoring a hand-written rule on the very episodes that a policy would play."""

import json
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import cloudpickle

from rainbow.envs.actions import as_numbers
from rainbow.envs.faults import users_code
from rainbow.envs.source import EnvSource
from rainbow.envs.stacks import StackedPool
from rainbow.envs.stored_spaces import read_spaces
from rainbow.errors import BadInput
from rainbow.evaluation.episodes import play_episodes
from rainbow.evaluation.protocol import Protocol
from rainbow.runs.records import Record

Rule = Callable[[Any], Any]  # from the environment's own observation to its own action


class _RulePlay:
    """Where episodes are played side by side, each has a copy of the rule, which may keep state."""

    def __init__(self, rule: Rule, pool: StackedPool) -> None:
        self._pool, self._rules = pool, [rule] * pool.rows
        with suppress(Exception):  # not everything can be copied
            self._rules[1:] = [cloudpickle.loads(cloudpickle.dumps(rule)) for _ in range(1, pool.rows)]
        names = pool.spaces.action_names
        own_actions = map(json.loads, names) if pool.spaces.stored else range(len(names))
        self._indices = {as_numbers(own): index for index, own in enumerate(own_actions)}

    def start_episode(self, row: int) -> None:
        pass

    def choose(self, rows: list[int]) -> list[int]:
        with users_code():
            own_actions = [self._rules[row](self._pool.observation(row)) for row in rows]
        for own in (each for each in own_actions if as_numbers(each) not in self._indices):
            space = read_spaces(self._pool.spaces.stored)[1] if self._pool.spaces.stored else "the game's actions"
            raise BadInput(f"the function gave {own!r:.100}, which is not in {space}")
        return [self._indices[as_numbers(each)] for each in own_actions]


def play_rule(rule: Rule, source: EnvSource, protocol: Protocol) -> Record:
    """One episode after another, but in a vector environment, whose episodes depend on how many are played at once."""
    rows = 1 if source.spaces.vector_copies is None else protocol.episodes_at_once(source)
    with closing(StackedPool(source, rows, history=1)) as pool:
        pool.rows = rows
        episodes = play_episodes(pool, _RulePlay(rule, pool), protocol.epsilon, protocol.seed, protocol.starts_another)
    return {"step": 0} | protocol.report(source.settings, episodes)
