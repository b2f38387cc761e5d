"""Other agents' mean scores on Atari, and how their protocol differs from that of ours.

At 100k steps: DER, DrQ(ε) and SPR from the 100 runs of Agarwal et al. 2021, and BBF from Schwarzer et al. 2023.
From 1M to 200M frames: DQN, Rainbow and IQN from Dopamine's baselines (Castro et al. 2018; Apache-2.0).
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rainbow.envs.published import human_normalized
from rainbow.errors import BadInput
from rainbow.settings.config import ATARI_ACTION_REPEAT, EnvSettings
from rainbow.settings.names import among, variant_key
from rainbow.settings.values import describe_difference
from rainbow.study.scores.results import Result, protocol_of

_AT_100K = {
    "der": "DER (Agarwal 2021)",
    "drq": "DrQ(ε) (Agarwal 2021)",
    "spr": "SPR (Agarwal 2021)",
    "bbf": "BBF (Schwarzer 2023)",
    "bbf-rr2": "BBF, replay ratio 2 (Schwarzer 2023)",
}
_DOPAMINE = {"dqn": "DQN (Dopamine)", "rainbow": "Rainbow (Dopamine)", "iqn": "IQN (Dopamine)"}
CREDITS = _AT_100K | _DOPAMINE
USUAL_RULES = protocol_of(EnvSettings(game="any").rules)  # the defaults
_PROTOCOL = USUAL_RULES | {"steps": 100_000, "epsilon": 0.001, "noise": False}
# Dopamine has no no-op starts, which the note on it says in words.
_DOPAMINE_RULES = {name: value for name, value in USUAL_RULES.items() if name != "noop_max_frames"}
_DOPAMINE_RULES["sticky_actions"] = 0.25


class Published(NamedTuple):
    means: dict[str, dict[str, float]]  # by method and game, for the games in common; empty if nothing compares
    notes: list[str]


def beside_ours(spellings: list[str], results: list[Result], shared_games: list[str], best: bool) -> Published:
    methods = list(dict.fromkeys(map(_find_method, spellings)))
    means: dict[str, dict[str, float]] = {}
    notes = []
    for family, look_up in ((_AT_100K, _at_100k), (_DOPAMINE, _of_dopamine)):
        if names := [name for name in methods if name in family]:
            found = look_up(names, [each for each in results if each.game in shared_games], best)
            means |= found.means
            notes += found.notes
    games = [game for game in shared_games if all(game in each for each in means.values())]
    notes += ["Published scores are means alone, so they have no interval and no verdict."] if means else []
    return Published({name: {game: each[game] for game in games} for name, each in means.items() if games}, notes)


def aggregates_of_means(means: dict[str, float]) -> dict[str, float]:
    """Human-normalized. An IQM would need every run."""
    normalized = np.array([human_normalized(game, mean) for game, mean in means.items()])
    return {"median": np.median(normalized).item(), "mean": normalized.mean().item()}


def _find_method(spelling: str) -> str:
    for name in CREDITS:
        if variant_key(name) == variant_key(spelling):
            return name
    raise BadInput(f"unknown published method {spelling!r} {among(spelling, CREDITS)}")


def _at_100k(methods: list[str], results: list[Result], best: bool) -> Published:
    rows = {row["game"]: row for row in _read_table("published_methods.csv")}
    ours = [each for each in results if each.game in rows]
    if not ours:
        return _left_out(methods, f"none of their {len(rows)} games is finished by every variant")
    if best:
        return _left_out(methods, "theirs are of the final network, and --best takes the best evaluation")
    for each in ours:
        if each.config and (difference := describe_difference(each.protocol, _PROTOCOL)):
            return _left_out(methods, f"our protocol differs from theirs ({difference})")
        if each.config and (difference := describe_difference(protocol_of(each.config.rules), USUAL_RULES)):
            return _left_out(methods, f"our training differs from theirs ({difference})")
    unknown = ["A score file records no protocol; theirs is 100,000 steps, with no sticky actions."]
    means = {name: {game: float(row[name]) for game, row in rows.items()} for name in methods}
    return Published(means, [] if all(each.config for each in ours) else unknown)


def _of_dopamine(methods: list[str], results: list[Result], best: bool) -> Published:
    """At our runs' own number of frames. Their protocol is never quite ours, so the notes give the differences."""
    curves = {(row.pop("agent"), row.pop("game")): row for row in _read_table("dopamine.csv")}
    millions = [float(column.removesuffix("M")) for column in next(iter(curves.values()))]
    ours = [each for each in results if (methods[0], each.game) in curves]
    runs = [each for each in ours if each.config]
    lengths = {each.protocol["steps"] * ATARI_ACTION_REPEAT / 1e6 for each in runs}
    if not ours:
        return _left_out(methods, "none of their games is finished by every variant")
    if len(lengths) != 1:
        return _left_out(methods, "they are looked up by the frames of our runs, which need run folders of one length")
    if not millions[0] <= (length := lengths.pop()) <= millions[-1]:
        return _left_out(methods, f"they go from {millions[0]:g}M to {millions[-1]:g}M frames, and ours is {length:g}M")

    def at_length(curve: dict[str, str]) -> float:
        return np.interp(length, millions, [float(score) for score in curve.values()]).item()

    means = {name: {each.game: at_length(curves[name, each.game]) for each in ours} for name in methods}
    where = f"at {length:g}M frames" + ("" if length in millions else ", interpolated linearly")
    notes = [
        f"Dopamine's scores (Castro et al. 2018) are {where}. Each is the mean of 5 seeds' training episodes in the "
        "last million frames, with ε 0.01, no no-op starts, and lost lives ignored. Its Rainbow has no noise, dueling "
        f"or double Q. Ours are from {'the best evaluation' if best else 'an evaluation of one network'}."
    ]
    played = [each.protocol for each in runs]
    trained = [each.config.rules for each in runs if each.config]
    for what, protocols in (("evaluation", played), ("training", trained)):
        rules = [{name: each.get(name) for name in _DOPAMINE_RULES} for each in protocols]
        differences = dict.fromkeys(describe_difference(each, _DOPAMINE_RULES) for each in rules)
        notes += [f"Our {what} also differs from Dopamine's: {each}." for each in differences if each]
    return Published(means, notes)


def _left_out(methods: list[str], reason: str) -> Published:
    return Published({}, [f"The published scores of {', '.join(methods)} are left out: {reason}."])


def _read_table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()))
