"""Aggregates, bootstrap intervals and the permutation test. A sample is one array of scores for each game."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations, count
from typing import NamedTuple

import numpy as np
from scipy import stats

from rainbow.digests import derive_seed

SIGNIFICANCE = 0.05
RESAMPLES = 10_000
PAIRED_RESAMPLES = 2_000  # the probability of improvement compares every pair of runs, which costs more
SHUFFLES = 20_000
_CONFIDENCE = 0.999  # that a sampled p-value is not below the exact one
AGGREGATES = ("iqm", "median", "mean")

Sample = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Resampled(NamedTuple):
    value: np.ndarray
    draws: np.ndarray | None  # [..., resamples]; None where a game has a single run

    def minus(self, other: "Resampled") -> "Resampled":
        """`other` must have been resampled independently."""
        draws = None if self.draws is None or other.draws is None else self.draws - other.draws
        return Resampled(self.value - other.value, draws)

    def estimate(self, index: int | tuple = ()) -> Estimate:
        bounds = [] if self.draws is None else np.percentile(self.draws[index], [2.5, 97.5]).tolist()
        return Estimate(self.value[index].item(), *bounds)


def aggregates(*games: np.ndarray) -> np.ndarray:
    """[..., runs] for each game → [AGGREGATES, ...]. The IQM is over all runs, the others over the games' means."""
    means = np.stack([runs.mean(-1) for runs in games], -1)
    return np.stack([interquartile_mean(*games), np.median(means, -1), means.mean(-1)])


def interquartile_mean(*games: np.ndarray) -> np.ndarray:
    """Every game weighs the same, as if its runs were repeated until all games had equally many."""
    counts = [runs.shape[-1] for runs in games]
    common = math.lcm(*counts)
    total = common * len(games)
    scores = np.concatenate(games, -1)
    order = np.argsort(scores, -1)
    repeats = np.repeat([common / runs for runs in counts], counts)[order]
    low, high = float(total // 4), float(total - total // 4)
    in_middle_half = np.diff(repeats.cumsum(-1).clip(low, high), prepend=low)
    return np.average(np.take_along_axis(scores, order, -1), -1, in_middle_half)


def probability_of_improvement(*games: np.ndarray) -> np.ndarray:
    """The chance that a run beats a baseline run on a random game; a tie counts half. The baseline's games are last."""
    half = len(games) // 2
    pairs = [
        (ours[..., :, None], theirs[..., None, :]) for ours, theirs in zip(games[:half], games[half:], strict=True)
    ]
    return np.mean([(ours > theirs).mean((-2, -1)) + (ours == theirs).mean((-2, -1)) / 2 for ours, theirs in pairs], 0)


def share_above(thresholds: np.ndarray, *games: np.ndarray) -> np.ndarray:
    """The performance profile, [thresholds, ...]: the share of runs above each, with every game weighing the same."""
    return np.mean([np.greater.outer(runs, thresholds).mean(-2) for runs in games], 0).T


def bootstrap(statistic: Callable[..., np.ndarray], sample: Sample, name: str, resamples: int = RESAMPLES) -> Resampled:
    """Runs are drawn again within each game. The seed comes from `name`, so the same input gives the same output."""
    value = np.asarray(statistic(*sample))
    if min(map(len, sample)) < 2:
        return Resampled(value, None)
    result = stats.bootstrap(
        sample,
        lambda *games, axis: statistic(*games),
        n_resamples=resamples,
        batch=200,
        vectorized=True,
        method="percentile",
        rng=derive_seed(0, name.casefold()),
    )
    return Resampled(value, result.bootstrap_distribution)


def permutation_p(ours: Sample, theirs: Sample, shuffles: int = SHUFFLES) -> float:
    """How often relabelling the runs within each game moves the probability of improvement as far from a half.

    It is exact if there are no more relabellings than `shuffles`. Otherwise it is a sample's upper confidence limit.
    """
    is_exact, generator = _count_relabellings(ours, theirs) <= shuffles, np.random.default_rng(0)
    observed, relabelled = 0.0, np.zeros(1)
    for one, other in zip(ours, theirs, strict=True):
        ranks = stats.rankdata(np.concatenate([one, other]))
        ranks = (ranks - ranks.mean()) / (len(one) * len(other))  # those of `one` now sum to its probability less ½
        observed += ranks[: len(one)].sum()
        if is_exact:
            relabelled = np.add.outer(relabelled, np.sum(list(combinations(ranks, len(one))), 1)).ravel()
        else:
            relabelled = relabelled + generator.permuted(np.tile(ranks, (shuffles, 1)), axis=1)[:, : len(one)].sum(1)
    as_far = int(np.count_nonzero(np.abs(relabelled) >= abs(observed) - 1e-9))
    if is_exact or as_far == shuffles:
        return as_far / len(relabelled)
    return float(stats.beta.ppf(_CONFIDENCE, as_far + 1, shuffles - as_far))  # Clopper and Pearson's


def least_p(ours: Sample, theirs: Sample) -> float:
    """The p-value if every run of one side beat every run of the other."""
    return 2 / _count_relabellings(ours, theirs)


def seeds_for_a_verdict(games: int, comparisons: int) -> int:
    """The fewest with which the adjusted test can reach the significance level."""
    return next(seeds for seeds in count(2) if 2 * comparisons / math.comb(2 * seeds, seeds) ** games <= SIGNIFICANCE)


def mean_difference(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """With Welch's interval, which holds also for few runs."""
    value = (ours.mean() - theirs.mean()).item()
    if min(len(ours), len(theirs)) < 2:
        return Estimate(value)
    variances = np.array([each.var(ddof=1) / len(each) for each in (ours, theirs)])
    if not variances.any():
        return Estimate(value, value, value)
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / [len(ours) - 1, len(theirs) - 1]).sum()
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum()))
    return Estimate(value, value - margin, value + margin)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false verdict among them all stays within the significance level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(1.0, adjusted)[np.argsort(order)].tolist()


def _count_relabellings(ours: Sample, theirs: Sample) -> int:
    return math.prod(math.comb(len(one) + len(other), len(one)) for one, other in zip(ours, theirs, strict=True))
