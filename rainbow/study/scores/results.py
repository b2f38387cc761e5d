"""Gathering the scores to compare from run folders and score files, and refusing those that do not belong together."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rainbow.envs.identity import beneath_wrappers
from rainbow.errors import BadInput
from rainbow.runs.baseline_file import stored_baselines
from rainbow.runs.finding import RunStatus, find_runs
from rainbow.runs.folder import RunFolder, first_reached
from rainbow.runs.records import Record
from rainbow.runs.scoring import BARE_REWARDS, OTHER_TEXTS, counts_wrappers_rewards
from rainbow.settings import fingerprint
from rainbow.settings.config import FIELDS, READING, Config
from rainbow.settings.keywords import hidden, with_texts_hidden
from rainbow.settings.names import name_key
from rainbow.settings.values import describe_difference
from rainbow.settings.variants import variant_name
from rainbow.study.scores.score_file import Mapping, read_score_files
from rainbow.study.sweeps.grid import MOST_RUNS, VARIANTS

# All else in an evaluation's protocol must agree. The choice of episodes changes how noisy a score is, and not what it
# measures; and how observations are read, and wrappers that leave the score alone, count as the agent's.
_NOT_PROTOCOL = ("episodes", "frame_budget", "seed", "wrappers", "all_masks", BARE_REWARDS, *READING)
_NOT_THE_AGENTS = ("game", "env", "seed", "schedule_steps")
AGENT_SETTINGS = [
    name for name, each in FIELDS.items() if not each.metadata["resumable"] and name not in _NOT_THE_AGENTS
]

_MOST_OF_A_KIND = 1000


@dataclass(frozen=True)
class Selection:
    """Which of a run's evaluations counts. By default, training's own of the final network."""

    best: bool = False
    step: int | None = None
    evaluation: str | None = None  # the name that `rainbow evaluate --save` gave

    def describe(self) -> str:
        network = "final network" if self.step is None else f"network at step {self.step:,}"
        return ("best evaluation" if self.best else network) + (f", as {self.evaluation}" if self.evaluation else "")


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
    folder: RunFolder | None = None
    recorded_protocol: Record = field(default_factory=dict)
    environment: fingerprint.Fingerprint = field(default_factory=dict)
    parts: fingerprint.Fingerprint = field(default_factory=dict)

    @property
    def baselines(self) -> Record | None:
        return stored_baselines(self.folder, self.recorded_protocol) if self.folder else None


@dataclass(frozen=True)
class Gathered:
    results: list[Result]
    left_out: list[str]
    notes: list[str]


def gather(paths: list[Path], selection: Selection, mapping: Mapping) -> Gathered:
    score_files, left_out = [], []
    runs: dict[str, tuple[str, RunStatus]] = {}
    for path in {os.path.realpath(path): path for path in paths}.values():
        if path.is_dir():
            base = path.parent if len(paths) > 1 or RunFolder(path).holds_run() else path
            runs |= {
                os.path.realpath(run.path): (run.path.relative_to(base).as_posix(), run) for run in find_runs(path)
            }
        else:
            score_files.append(path)
    rows, notes = read_score_files(score_files, mapping, selection.step)
    results = [Result(*row) for row in rows]
    for name, run in runs.values():
        if run.state != "done" and (selection.step is None or run.config is None):
            left_out.append(f"{name}: {run.state}" + (f" ({run.error})" if run.error else ""))
        elif result := _read_run(run, selection):
            results.append(result)
        else:
            left_out.append(f"{name}: {run.state}, but {_what_it_lacks(run, selection)}")
    if not results:
        raise BadInput(f"no finished run to compare: {len(left_out)} left out, such as {left_out[0]}")

    results = _named_by_preset(results)
    variants, games = _one_spelling(each.variant for each in results), _one_spelling(each.game for each in results)
    results = [replace(each, variant=variants[each.variant], game=games[each.game]) for each in results]
    results.sort(key=lambda each: (each.variant, each.game, len(each.seed), each.seed))
    _refuse_too_many(results)
    _refuse_mixtures(results)
    _refuse_duplicates(results)
    if any(counts_wrappers_rewards(each.recorded_protocol) for each in results):
        notes.append("These scores count the rewards of --wrappers; rainbow evaluate --save gives the true ones.")
    if len({each.config is None for each in results}) > 1:
        notes.append("A score file records no protocol or budget, so its rows could not be checked against the runs.")
    return Gathered(results, sorted(left_out), notes)


def _read_run(run: RunStatus, selection: Selection) -> Result | None:
    folder, config = RunFolder(run.path), run.config
    if config is None or (chosen := _choose(folder, config, selection)) is None:
        return None
    return Result(
        variant_name(config),
        config.flavour,
        str(config.seed),
        chosen["mean"],
        str(run.path),
        config,
        _budget(folder, config, selection.step or config.steps) | protocol_of(chosen["protocol"]),
        len(chosen["scores"]),
        folder,
        chosen["protocol"],
        folder.stored_fingerprint("environment"),
        folder.stored_fingerprint("parts"),
    )


def _budget(folder: RunFolder, config: Config, step: int) -> dict[str, Any]:
    """A run that was extended before `step` had other schedules than a whole one, and perhaps an emptier replay."""
    refilled_at = [each for each in (folder.read_record() or {}).get("refilled_at") or [] if each < step]
    extended = {"extended_from": config.schedule_steps} if step > config.scheduled_steps else {}
    extended |= {"cut_back_from": config.schedule_steps} if config.steps < config.scheduled_steps else {}
    return {"steps": step} | extended | ({"replay_refilled_at": refilled_at} if refilled_at else {})


def _choose(folder: RunFolder, config: Config, selection: Selection) -> Record | None:
    if selection.step is None:
        final = folder.final_evaluation(selection.evaluation)
        candidates = folder.read_evaluations(selection.evaluation) if final and selection.best else []
    else:
        by_step = {each["step"]: each for each in folder.read_evaluations(selection.evaluation)}
        reached = first_reached(by_step, selection.step, config.num_envs)
        final = by_step[reached] if reached else None
        candidates = [each for step, each in by_step.items() if reached and step <= reached and selection.best]
    if final and not counts_wrappers_rewards(final["protocol"]):
        candidates = [each for each in candidates if not counts_wrappers_rewards(each["protocol"])]
    return max(candidates, key=lambda each: each["mean"], default=final)


def _what_it_lacks(run: RunStatus, selection: Selection) -> str:
    folder, name = RunFolder(run.path), selection.evaluation
    if name and not folder.evaluation_log(name).exists():
        saved = ", ".join(path.stem for path in sorted(folder.evaluation_log(name).parent.glob("*.jsonl")))
        return f"it has no evaluation called {name} (it has: {saved or 'none'}; rainbow evaluate --save makes one)"
    if selection.step is None:
        return "its final network was not evaluated"
    steps = [str(each["step"]) for each in folder.read_evaluations(name)]
    listed = ", ".join(steps if len(steps) <= 12 else [*steps[:10], "…", steps[-1]])
    return f"it was not evaluated at step {selection.step} (only at: {listed or 'none'})"


def _named_by_preset(results: list[Result]) -> list[Result]:
    """`full` of two presets is two variants, which then go by their folders' names: fast-full and paper-full."""
    presets: dict[tuple[str, str], dict[str, Record]] = defaultdict(dict)
    for each in results:
        if each.config and not each.config.label:
            presets[each.variant, each.config.env][each.config.preset] = agent_settings(each)
    clashing = {
        variant
        for (variant, _), by_preset in presets.items()
        if any(settings != next(iter(by_preset.values())) for settings in by_preset.values())
    }
    return [
        replace(each, variant=f"{each.config.preset}-{each.variant}")
        if each.config and not each.config.label and each.variant in clashing
        else each
        for each in results
    ]


def protocol_of(recorded: Record) -> dict[str, Any]:
    """What a score depends on besides the agent."""
    protocol = {name: value for name, value in recorded.items() if name not in _NOT_PROTOCOL}
    counted = {"counts_rewards_of": recorded["wrappers"]} if counts_wrappers_rewards(recorded) else {}
    return protocol | counted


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
                + ("" if each.config else " (if rows are steps or episodes: --columns step=COLUMN, --last-episodes N)")
            )


def _refuse_mixtures(results: list[Result]) -> None:
    """All Atari games are aggregated, so they must agree; any other environment only with itself."""
    groups = defaultdict(list)
    for each in results:
        if each.config:
            groups[each.config.env].append(each)
    for group in groups.values():
        first_of_variant: dict[str, Result] = {}
        by_facts_known = sorted(group, key=lambda each: len(each.environment))
        known, known_with = by_facts_known[-1], {_wrappers(each): each for each in by_facts_known}
        for each in group:
            if difference := describe_difference(_with_texts(group[0]), _with_texts(each)):
                hint = "; --step N compares them at one step" if difference.startswith("steps") else ""
                raise BadInput(f"{group[0].origin} and {each.origin} differ in budget or protocol: {difference}{hint}")
            for other in (known, known_with[_wrappers(each)]):
                same_wrappers = _wrappers(other) == _wrappers(each)
                theirs = other.environment if same_wrappers else beneath_wrappers(other.environment)
                if mismatch := fingerprint.difference(theirs, each.environment):
                    raise BadInput(f"{other.origin} and {each.origin} are on different environments ({mismatch})")
            first = first_of_variant.setdefault(each.variant, each)
            difference = describe_difference(agent_settings(first), agent_settings(each))
            if difference := difference or fingerprint.difference(first.parts, each.parts):
                raise BadInput(
                    f"{first.origin} and {each.origin} are both {each.variant}, with other settings ({difference}); "
                    "to tell them apart, set label in their config.toml"
                )


def agent_settings(result: Result) -> dict[str, Any]:
    settings = (
        with_texts_hidden({name: getattr(result.config, name) for name in AGENT_SETTINGS}) if result.config else {}
    )
    return settings | ({"observation": "auto"} if settings.get("observation") == "basic" else {})  # the earliest auto


def _with_texts(result: Result) -> dict[str, Any]:
    """Its protocol, with what only its config.toml holds."""
    trained = result.config.env_kwargs if result.config else ""
    is_as_trained = OTHER_TEXTS not in result.protocol and hidden(trained) == result.protocol.get("env_kwargs")
    return result.protocol | ({"env_kwargs": trained} if is_as_trained else {})


def _wrappers(result: Result) -> str:
    return result.config.wrappers if result.config else ""
