"""The points of a report's curves. A long log is sampled, so time and memory do not grow with its length."""

from collections import defaultdict
from itertools import product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rainbow.runs.records import Record
from rainbow.study.scores.comparison import Comparison
from rainbow.study.scores.results import Result

_KINDS = ("evaluation", "training", "priority_ess")
_TRAINING_POINTS = 50
_MOST_EVALUATIONS = 200


class Curve(NamedTuple):
    """Over a variant's seeds on one game, at the steps that they all have."""

    kind: str
    game: str
    variant: str
    runs: int
    steps: np.ndarray
    frames: np.ndarray
    hours: np.ndarray  # of training alone, as a mean over the seeds
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class _Log(NamedTuple):
    values: dict[str, dict[int, float]]  # by kind and step
    steps: np.ndarray
    hours: np.ndarray
    frames_per_step: int


def read_curves(comparison: Comparison) -> list[Curve]:
    curves = []
    for game, variant in product(comparison.games, comparison.variants):
        results = [each for each in comparison.runs[variant, game] if each.config]
        logs = [_read_log(each, comparison.selection.evaluation) for each in results]
        for kind in _KINDS:
            if curve := _over_seeds(kind, game, variant, [log for log in logs if log.values[kind]]):
                curves.append(curve)
    return curves


def _over_seeds(kind: str, game: str, variant: str, logs: list[_Log]) -> Curve | None:
    shared = set.intersection(*(set(log.values[kind]) for log in logs)) if logs else set()
    if not shared:
        return None
    steps = np.array(sorted(shared))
    frames = steps * logs[0].frames_per_step
    hours = np.mean([np.interp(steps, log.steps, log.hours) for log in logs], 0)
    values = np.array([[log.values[kind][step] for step in steps] for log in logs])
    return Curve(kind, game, variant, len(logs), steps, frames, hours, values.mean(0), values.min(0), values.max(0))


def _read_log(result: Result, evaluation: str | None) -> _Log:
    assert result.folder and result.config
    metrics, evaluations = result.folder.sample_metrics(), result.folder.read_evaluations(evaluation)
    stride = -(-len(evaluations) // _MOST_EVALUATIONS)
    values = {
        "evaluation": {each["step"]: each["mean"] for each in evaluations[::-stride]},
        "training": _thinned(metrics, "score", result.config.steps),
        "priority_ess": _thinned(metrics, "priority_ess", result.config.steps),
    }
    timed = [line for line in metrics if line["steps_per_second"]]
    steps = np.array([0] + [line["step"] for line in timed])
    seconds = np.diff(steps) / np.array([line["steps_per_second"] for line in timed])
    return _Log(values, steps, np.concatenate([[0], seconds.cumsum() / 3600]), result.config.frames_per_step)


def _thinned(metrics: list[Record], name: str, steps: int) -> dict[int, float]:
    """The mean of the lines in each equal part of the run, at that part's end."""
    parts = defaultdict(list)
    for line in metrics:
        if line.get(name) is not None:
            part_end = -(-line["step"] * _TRAINING_POINTS // steps) * steps // _TRAINING_POINTS
            parts[part_end if len(metrics) > _TRAINING_POINTS else line["step"]].append(line[name])
    return {step: fmean(values) for step, values in parts.items()}
