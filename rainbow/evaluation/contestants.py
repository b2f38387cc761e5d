"""Whatever `evaluate` can play: a policy file, a loaded policy or a rule, each with its environment and protocol."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from rainbow.agent.policy_file import read_policy_file
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.playing import Asked, run_of, warned_source
from rainbow.evaluation.protocol import Protocol
from rainbow.evaluation.rules import Rule
from rainbow.settings.config import READING, EnvSettings
from rainbow.settings.parts import blaming, import_function, is_code, name_of

if TYPE_CHECKING:
    from rainbow.evaluation.player import LoadedPolicy

Player: TypeAlias = "Path | LoadedPolicy | Rule"


class Contestant(NamedTuple):
    player: Player
    name: str
    asked: Asked
    source: EnvSource
    protocol: Protocol


def find_player(given: object) -> Player:
    """A text with a colon is a rule's MODULE:FUNCTION, unless it is a path."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if not is_code(path.name) or len(path.parts) > 1 or path.exists():
            return path
        with blaming("the rule", path.name):
            return import_function(path.name)
    if callable(given) or hasattr(given, "player"):
        return given  # type: ignore[return-value]
    raise BadInput(f"evaluate takes a path, a policy from load_policy or a function, not {given!r:.100}")


def contestants(players: list[Player], asked: Asked) -> list[Contestant]:
    """All play the environment of the first policy among them, each reading it in its own way."""
    found: dict[int, Contestant] = {}
    for place in sorted(range(len(players)), key=lambda place: callable(players[place])):
        found[place] = _contestant(players[place], asked, shares_parts=len(players) > 1)
        played = found[place].source.settings
        rules = {name: value for name, value in played.rules.items() if name not in (*READING, "all_masks")}
        asked = replace(asked, settings=asked.settings | rules | {"game": played.game, "env": played.env})
    return [found[place] for place in range(len(players))]


def _contestant(player: Player, asked: Asked, shares_parts: bool) -> Contestant:
    if callable(player):
        if "env" not in asked.settings:
            raise BadInput('a function needs an environment to play: add --env ID (in Python: env="CartPole-v1")')
        source = EnvSource(asked.env(EnvSettings(all_masks=bool(asked.settings["env"]))), asked.factory)
        return Contestant(player, name_of(player), asked, source, asked.protocol(epsilon=0.0, noise=False))
    header, run = (
        (read_policy_file(player).header, run_of(player)) if isinstance(player, Path) else (player.header, player.run)
    )
    if shares_parts:
        asked = replace(asked, parts={name: asked.parts[name] for name in header.network.own_parts})
    name = str(player) if isinstance(player, Path) else str(run.path) if run else "the loaded policy"
    if asked.settings.get("game", header.env.game) != header.env.game:
        other = asked.settings["game"] or asked.settings["env"]
        raise BadInput(f"{name} plays {header.env.task}, so it cannot be judged on {other}")
    source = warned_source(asked, header, run)
    return Contestant(player, name, asked, source, asked.protocol(header.eval_epsilon, header.eval_noise))
