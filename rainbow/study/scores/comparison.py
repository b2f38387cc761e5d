"""Variants set against a baseline: the figures, and a verdict on each."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from rainbow.envs.published import published_scores
from rainbow.errors import BadInput
from rainbow.runs.baseline_file import beats, describe_baselines
from rainbow.runs.records import Record
from rainbow.settings.names import among, variant_key
from rainbow.study.scores import statistics
from rainbow.study.scores.published_methods import aggregates_of_means, beside_ours
from rainbow.study.scores.results import Gathered, Result, Selection
from rainbow.study.scores.statistics import AGGREGATES, SIGNIFICANCE, Estimate
from rainbow.study.sweeps.axes import find_axes


@dataclass(frozen=True)
class Difference:
    iqm: Estimate
    probability_of_improvement: Estimate
    p_value: float | None  # adjusted for the number of variants; None where there is no verdict
    verdict: str


class Comparison:
    def __init__(self, gathered: Gathered, baseline: str | None, selection: Selection, methods: list[str]) -> None:
        self.results, self.left_out, self.selection = gathered.results, gathered.left_out, selection
        self.runs: dict[tuple[str, str], list[Result]] = defaultdict(list)  # by variant and game
        for result in self.results:
            self.runs[result.variant, result.game].append(result)
        names = sorted({result.variant for result in self.results}, key=lambda name: (name != "full", name.casefold()))
        self.baseline = _find_baseline(baseline, names) if baseline else names[0]
        self.variants = [name for name in names if name != self.baseline] + [self.baseline]
        self.games = sorted({result.game for result in self.results})
        shared = [game for game in self.games if all(self.runs[name, game] for name in names)]
        self.normalized_games = [game for game in shared if game in published_scores()]
        self._ranked_games = self.normalized_games or shared  # ranks need no common scale
        self.axes = find_axes(self.variants)
        self.baselines = _baselines_by_game(self.results)
        self.not_above_baselines = [
            each
            for each in self.results
            if each.game in self.baselines and not beats(each.score, self.baselines[each.game])
        ]
        self.notes = gathered.notes + self._notes_on_games(shared) + self._warnings()
        self.published: dict[str, dict[str, float]] = {}
        if methods:
            self.published, notes = beside_ours(methods, self.results, shared, selection.best)
            self.notes += notes

        self._resampled = {
            name: statistics.bootstrap(statistics.aggregates, self.normalized(name), name)
            for name in (self.variants if self.normalized_games else [])
        }
        self.aggregates = {
            name: {
                aggregate: self._resampled[name].estimate(index) if self._resampled else Estimate()
                for index, aggregate in enumerate(AGGREGATES)
            }
            for name in self.variants
        }
        self.differences = self._differences()
        self.raw_differences = {  # of the means, where there is no common scale
            name: {
                game: statistics.mean_difference(self.scores(name, game), self.scores(self.baseline, game))
                for game in shared
                if game not in self.normalized_games
            }
            for name in self.variants[:-1]
        }

    def scores(self, variant: str, game: str) -> np.ndarray:
        return np.sort([result.score for result in self.runs[variant, game]])

    def normalized(self, variant: str) -> list[np.ndarray]:
        references = {game: published_scores()[game] for game in self.normalized_games}
        return [(self.scores(variant, game) - at.random) / (at.human - at.random) for game, at in references.items()]

    def measures(self) -> dict[str, dict[str, float]]:
        """One number a variant: its IQM or, with no common scale, its mean on each game that all have finished."""
        if self.normalized_games:
            return {"IQM, human-normalized": {name: each["iqm"].value or 0.0 for name, each in self.aggregates.items()}}
        return {game: {name: self.scores(name, game).mean() for name in self.variants} for game in self._ranked_games}

    @property
    def verdicts(self) -> list[str]:
        alone = f"No verdict: {self.baseline} is the only variant with a finished run."
        return [difference.verdict for difference in self.differences.values()] or [alone]

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline,
            "variants": {
                name: {aggregate: estimate._asdict() for aggregate, estimate in figures.items()}
                for name, figures in self.aggregates.items()
            },
            "differences": {
                name: {
                    "iqm": difference.iqm._asdict(),
                    "probability_of_improvement": difference.probability_of_improvement._asdict(),
                }
                | (
                    {"raw": {game: each._asdict() for game, each in raw.items()}}
                    if (raw := self.raw_differences[name])
                    else {}
                )
                for name, difference in self.differences.items()
            },
            "verdicts": {
                name: {"text": difference.verdict, "p_value": difference.p_value}
                for name, difference in self.differences.items()
            },
            "aggregated_games": self.normalized_games,
            "scores": {
                game: {name: [each.score for each in self.runs[name, game]] for name in self.variants}
                for game in self.games
            },
            "baselines": self.baselines,
            "not_above_baselines": [[each.variant, each.game, each.seed] for each in self.not_above_baselines],
            "published": {
                name: {"scores": means} | aggregates_of_means(means) for name, means in self.published.items()
            },
            "left_out": self.left_out,
            "notes": self.notes,
        }

    def _differences(self) -> dict[str, Difference]:
        *others, baseline = self.variants
        if not self._ranked_games:
            verdict = "No verdict on {}: there is no game that every variant has finished."
            return {name: Difference(Estimate(), Estimate(), None, verdict.format(name)) for name in others}
        samples = {name: [self.scores(name, game) for game in self._ranked_games] for name in self.variants}
        theirs = samples[baseline]
        tested = [name for name in others if min(max(map(len, samples[name])), max(map(len, theirs))) > 1]
        p_values = statistics.holm([statistics.permutation_p(samples[name], theirs) for name in tested])
        least = statistics.holm([statistics.least_p(samples[name], theirs) for name in tested])
        tests = dict(zip(tested, zip(p_values, least, strict=True), strict=True))
        differences = {}
        for name in others:
            iqm = self._resampled[name].minus(self._resampled[baseline]).estimate(0) if self._resampled else Estimate()
            probability = statistics.bootstrap(
                statistics.probability_of_improvement, samples[name] + theirs, name, statistics.PAIRED_RESAMPLES
            ).estimate()
            p_value, verdict = _judge(name, baseline, probability.value or 0.0, tests.get(name), len(tested) > 1)
            differences[name] = Difference(iqm, probability, p_value, verdict)
        return differences

    def _notes_on_games(self, shared: list[str]) -> list[str]:
        raw = [game for game in self.games if game not in published_scores()]
        single = [game for game in self._ranked_games if any(len(self.runs[name, game]) == 1 for name in self.variants)]
        groups = {
            "Not finished by every variant, so in no aggregate": [game for game in self.games if game not in shared],
            "No human score, so shown raw and in no IQM, median or mean": raw,
            "Intervals need two runs in each game, and a variant has only one in": single,
        }
        return [f"{note}: {', '.join(games)}." for note, games in groups.items() if games]

    def _warnings(self) -> list[str]:
        seeds = defaultdict(list)
        for each in self.not_above_baselines:
            seeds[each.game, each.variant].append(each.seed)
        warnings = []
        for game, baselines in self.baselines.items():
            if runs := [f"{name} seed {', '.join(seeds[game, name])}" for name in self.variants if seeds[game, name]]:
                warnings.append(
                    f"Not above the baselines of {game} ({describe_baselines(baselines)}): {'; '.join(runs)}."
                )
        if self.axes:
            warnings.append(
                f"The best of {len(self.variants)} variants is flattered, as it also had the most luck. "
                "Run it again on other seeds before you quote its score."
            )
        return warnings


def _baselines_by_game(results: list[Result]) -> dict[str, Record]:
    """All runs of a game have one protocol, so the fullest measurement that any has stands for them all."""
    found = [(each.game, baselines) for each in results if (baselines := each.baselines)]
    return dict(sorted(found, key=lambda pair: (pair[0], pair[1]["episodes"])))


def _find_baseline(spelling: str, names: list[str]) -> str:
    matches = [name for name in names if name == spelling] or [
        name for name in names if variant_key(name) == variant_key(spelling)
    ]
    if not matches:
        raise BadInput(f"the baseline {spelling!r} has no finished run {among(spelling, names)}")
    return matches[0]


def _judge(
    name: str, baseline: str, probability: float, test: tuple[float, float] | None, adjusted: bool
) -> tuple[float | None, str]:
    """`test` is the p-value, and the least that so many runs could give."""
    if test is None:
        return None, f"No verdict on {name} against {baseline}: one seed cannot tell a difference from luck."
    p_value, least = test
    if least > SIGNIFICANCE:
        return None, (
            f"No verdict on {name} against {baseline}: too few runs for the test ever to reach {SIGNIFICANCE:.0%} "
            f"(the least possible p is {least:.2g}). Add seeds or games."
        )
    p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    p_text = f"Holm-adjusted {p_text}" if adjusted else p_text
    evidence = f"a run of {name} beats one of {baseline} {probability:.0%} of the time ({p_text})."
    if p_value > SIGNIFICANCE:
        return p_value, f"No detectable difference between {name} and {baseline}: {evidence}"
    return p_value, f"{name} scores {'higher' if probability > 0.5 else 'lower'} than {baseline}: {evidence}"
