"""Gathering the scores to compare from run folders and score files, and refusing those that do not belong together."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from rainbow.envs import identity
from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import FIELDS, READING, Config, EnvSettings, flag_name
from rainbow.settings.files import toml_value
from rainbow.settings.games import implied_sticky_actions, rom_name
from rainbow.settings.names import look_alikes, name_key
from rainbow.settings.variants import variant_name
from rainbow.study.folders import RunStatus, find_runs
from rainbow.study.grid import MOST_RUNS, VARIANTS
from rainbow.study.score_file import read_score_file

# All else in an evaluation's protocol must agree. The choice of games changes how noisy a score is, and not what it
# measures; and how observations are read counts as the agent's.
_NOT_PROTOCOL = ("episodes", "frame_budget", "seed", *READING)
_OF_THE_TASK = {each.name for each in fields(EnvSettings)} - set(READING) | {"seed"}
AGENT_SETTINGS = [name for name, each in FIELDS.items() if not each.metadata["resumable"] and name not in _OF_THE_TASK]

_MOST_OF_A_KIND = 1000

Curve = dict[int, float]  # by step


@dataclass(frozen=True)
class Result:
    variant: str
    game: str
    seed: str
    score: float
    origin: str
    # The rest is known only for a run folder.
    config: Config | None = None
    protocol: dict[str, Any] = field(default_factory=dict)
    episodes: int = 0
    scores_along: Curve = field(default_factory=dict)
    priority_spread: Curve = field(default_factory=dict)
    environment: identity.Identity = field(default_factory=dict)


@dataclass(frozen=True)
class Gathered:
    results: list[Result]
    left_out: list[str]
    notes: list[str]


def gather(paths: list[Path], best: bool) -> Gathered:
    """With `best`, a run counts with its best evaluation instead of its last."""
    results, left_out, notes = [], [], []
    runs: dict[str, tuple[str, RunStatus]] = {}
    for path in {os.path.realpath(path): path for path in paths}.values():
        if path.is_dir():
            base = path.parent if len(paths) > 1 or RunFolder(path).holds_run() else path
            runs |= {
                os.path.realpath(run.path): (run.path.relative_to(base).as_posix(), run) for run in find_runs(path)
            }
        else:
            rows = read_score_file(path)
            results += [
                Result(row.variant, rom_name(row.game) or row.game, row.seed, row.score, row.place) for row in rows
            ]
            if sticky := sorted({row.game for row in rows if rom_name(row.game) and implied_sticky_actions(row.game)}):
                notes.append(
                    f"{path.name} names {sticky[0]}, which stands for sticky actions; check that all runs had them."
                )
    for name, run in runs.values():
        if run.state != "done":
            left_out.append(f"{name}: {run.state}" + (f" ({run.error})" if run.error else ""))
        elif result := _read_run(run, best):
            results.append(result)
        else:
            left_out.append(f"{name}: done, but its final network was not evaluated")
    if not results:
        raise BadInput(f"no finished run to compare: {len(left_out)} left out, such as {left_out[0]}")

    variants, games = _one_spelling(each.variant for each in results), _one_spelling(each.game for each in results)
    results = [replace(each, variant=variants[each.variant], game=games[each.game]) for each in results]
    results.sort(key=lambda each: (each.variant, each.game, len(each.seed), each.seed))
    _refuse_too_many(results)
    notes += look_alikes(variants.values()) + look_alikes(games.values())
    _refuse_mixtures(results)
    _refuse_duplicates(results)
    if len({each.config is None for each in results}) > 1:
        notes.append("A score file records no protocol or budget, so its rows could not be checked against the runs.")
    return Gathered(results, sorted(left_out), notes)


def _read_run(run: RunStatus, best: bool) -> Result | None:
    folder, config = RunFolder(run.path), run.config
    if config is None or (final := folder.final_evaluation()) is None:
        return None
    evaluations, metrics = folder.read_evaluations(), folder.read_metrics()
    chosen = max(evaluations, key=lambda each: each["mean"]) if best else final
    return Result(
        variant_name(config),
        config.flavour,
        str(config.seed),
        chosen["mean"],
        str(run.path),
        config,
        {"steps": config.steps} | protocol_of(config, chosen["protocol"]),
        len(chosen["scores"]),
        {each["step"]: each["mean"] for each in evaluations},
        {line["step"]: line["priority_ess"] for line in metrics if "priority_ess" in line},
        (folder.read_record() or {}).get("environment", {}),
    )


def protocol_of(env: EnvSettings, recorded: dict[str, Any]) -> dict[str, Any]:
    """What a score depends on besides the agent. An evaluation does not record a newer setting at its default."""
    unrecorded = {name: value for name, value in env.rules.items() if name not in recorded}
    return {name: value for name, value in (recorded | unrecorded).items() if name not in _NOT_PROTOCOL}


def _one_spelling(names: Iterable[str]) -> dict[str, str]:
    """Names that look the same are one name. Plain characters and lower case are preferred."""
    spellings = sorted(set(names), key=lambda name: (name.isascii(), name))
    chosen = {name_key(name): name for name in spellings} | {name: name for name in VARIANTS}
    return {name: chosen[name_key(name)] for name in spellings}


def _refuse_too_many(results: list[Result]) -> None:
    runs = Counter((each.variant, each.game) for each in results)
    for what, count, limit in (
        ("runs", len(results), MOST_RUNS),
        ("variants", len({variant for variant, _ in runs}), _MOST_OF_A_KIND),
        ("games", len({game for _, game in runs}), _MOST_OF_A_KIND),
        ("runs of one variant on one game", max(runs.values()), _MOST_OF_A_KIND),
    ):
        if count > limit:
            raise BadInput(f"this comparison has {count:,} {what}, and the limit is {limit:,}")


def _refuse_duplicates(results: list[Result]) -> None:
    seen: dict[tuple[str, str, str], Result] = {}
    for each in results:
        if (first := seen.setdefault((each.variant, each.game, each.seed), each)) is not each:
            raise BadInput(
                f"{each.origin} repeats {first.origin}: both are {each.variant}, {each.game}, seed {each.seed}"
            )


def _refuse_mixtures(results: list[Result]) -> None:
    """All Atari games are aggregated, so they must agree; any other environment only with itself."""
    groups = defaultdict(list)
    for each in results:
        if each.config:
            groups[each.config.env].append(each)
    for group in groups.values():
        first_of_variant: dict[str, Result] = {}
        known = max(group, key=lambda each: len(each.environment))
        for each in group:
            if difference := _difference(group[0].protocol, each.protocol):
                raise BadInput(f"{group[0].origin} and {each.origin} differ in budget or protocol: {difference}")
            if fact := identity.difference(known.environment, each.environment):
                raise BadInput(f"{known.origin} and {each.origin} are on different environments ({fact})")
            first = first_of_variant.setdefault(each.variant, each)
            if difference := _difference(agent_settings(first), agent_settings(each)):
                raise BadInput(
                    f"{first.origin} and {each.origin} are both {each.variant}, with other settings ({difference}); "
                    "to tell them apart, set label in their config.toml"
                )


def agent_settings(result: Result) -> dict[str, Any]:
    return {name: getattr(result.config, name) for name in AGENT_SETTINGS} if result.config else {}


def _difference(one: dict[str, Any], other: dict[str, Any]) -> str:
    return "; ".join(
        f"{flag_name(name)} {toml_value(one.get(name))} against {toml_value(other.get(name))}"
        for name in one | other
        if one.get(name) != other.get(name)
    )
