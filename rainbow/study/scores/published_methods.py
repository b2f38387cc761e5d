"""Other agents' mean scores on Atari 100k, and whether ours were made under the same protocol.

DER, DrQ(ε) and SPR: the 100 runs of Agarwal et al. 2021. BBF: the per-run scores of Schwarzer et al. 2023.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rainbow.envs.published import human_normalized
from rainbow.errors import BadInput
from rainbow.settings.config import EnvSettings
from rainbow.settings.names import among, variant_key
from rainbow.settings.values import describe_difference
from rainbow.study.scores.results import Result, protocol_of

CREDITS = {
    "der": "DER (Agarwal 2021)",
    "drq": "DrQ(ε) (Agarwal 2021)",
    "spr": "SPR (Agarwal 2021)",
    "bbf": "BBF (Schwarzer 2023)",
    "bbf-rr2": "BBF, replay ratio 2 (Schwarzer 2023)",
}
USUAL_RULES = protocol_of(EnvSettings(game="any").rules)  # the defaults
_PROTOCOL = USUAL_RULES | {"steps": 100_000, "epsilon": 0.001, "noise": False}


class Published(NamedTuple):
    means: dict[str, dict[str, float]]  # by method and game, for the games in common; empty if nothing compares
    note: str


def beside_ours(spellings: list[str], results: list[Result], shared_games: list[str], best: bool) -> Published:
    methods = list(dict.fromkeys(map(_find_method, spellings)))
    table = Path(__file__).with_name("published_methods.csv").read_text(encoding="utf-8")
    rows = {row["game"]: row for row in csv.DictReader(table.splitlines()) if row["game"] in shared_games}
    ours = [each for each in results if each.game in rows]
    if reason := _why_not(ours, best):
        return Published({}, f"The published scores of {', '.join(methods)} are left out: {reason}.")
    note = "Published scores are means alone, so they have no interval and no verdict."
    if not all(each.config for each in ours):
        note += " A score file records no protocol; theirs is 100,000 steps, with no sticky actions."
    return Published({name: {game: float(row[name]) for game, row in rows.items()} for name in methods}, note)


def aggregates_of_means(means: dict[str, float]) -> dict[str, float]:
    """Human-normalized. An IQM would need every run."""
    normalized = np.array([human_normalized(game, mean) for game, mean in means.items()])
    return {"median": np.median(normalized).item(), "mean": normalized.mean().item()}


def _find_method(spelling: str) -> str:
    for name in CREDITS:
        if variant_key(name) == variant_key(spelling):
            return name
    raise BadInput(f"unknown published method {spelling!r} {among(spelling, CREDITS)}")


def _why_not(ours: list[Result], best: bool) -> str:
    if not ours:
        return "none of their 26 games is finished by every variant"
    if best:
        return "theirs are of the final network, and --best takes the best evaluation"
    for each in ours:
        if each.config and (difference := describe_difference(each.protocol, _PROTOCOL)):
            return f"our protocol differs from theirs ({difference})"
        if each.config and (difference := describe_difference(protocol_of(each.config.rules), USUAL_RULES)):
            return f"our training differs from theirs ({difference})"
    return ""
