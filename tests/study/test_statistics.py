import itertools
import math
import statistics as plain

import numpy as np
import pytest
from scipy import stats

from rainbow.study.scores import statistics


def random_sample(generator, games):
    return [generator.integers(6, size=generator.integers(2, 5)).astype(float) for _ in range(games)]


def slow_iqm(sample):
    common = math.lcm(*map(len, sample))
    runs = sorted(score for game in sample for score in list(game) * (common // len(game)))
    return plain.fmean(runs[len(runs) // 4 : len(runs) - len(runs) // 4])


def slow_probability(ours, theirs):
    return plain.fmean(
        plain.fmean(1 if a > b else 0.5 if a == b else 0 for a in one for b in other)
        for one, other in zip(ours, theirs, strict=True)
    )


def exact_p(ours, theirs):
    def splits(one, other):
        pooled = np.concatenate([one, other])
        for chosen in map(list, itertools.combinations(range(len(pooled)), len(one))):
            yield slow_probability([pooled[chosen]], [np.delete(pooled, chosen)])

    observed = abs(slow_probability(ours, theirs) - 0.5)
    relabellings = itertools.product(*map(splits, ours, theirs))
    return plain.fmean(abs(plain.fmean(each) - 0.5) >= observed - 1e-9 for each in relabellings)


@pytest.mark.parametrize("seed", range(10))
def test_each_statistic_equals_its_slow_twin(seed):
    generator = np.random.default_rng(seed)
    ours, theirs = random_sample(generator, 2), random_sample(generator, 2)
    means = [plain.fmean(each) for each in ours]
    assert statistics.aggregates(*ours) == pytest.approx([slow_iqm(ours), plain.median(means), plain.fmean(means)])
    assert statistics.probability_of_improvement(*ours, *theirs) == pytest.approx(slow_probability(ours, theirs))
    assert statistics.permutation_p(ours, theirs) == pytest.approx(exact_p(ours, theirs))
    shares = [plain.fmean(plain.fmean(score > level for score in game) for game in ours) for level in (1, 2, 3)]
    assert statistics.share_above(np.array([1, 2, 3]), *ours) == pytest.approx(shares)


@pytest.mark.parametrize(("games", "seeds"), [(1, 1), (1, 5), (3, 3), (26, 1), (26, 5)])
def test_with_equally_many_seeds_the_iqm_is_the_trimmed_mean_of_all_runs(games, seeds):
    sample = np.random.default_rng(0).lognormal(size=(games, 7, seeds))  # 7 resamples at once
    pooled = stats.trim_mean(np.concatenate(sample, -1), 0.25, axis=-1)
    assert statistics.interquartile_mean(*sample) == pytest.approx(pooled, rel=1e-12)


def test_more_seeds_do_not_make_a_game_count_for_more():
    sample = [np.array([0.0]), np.array([1.0]), np.array([2.0]), np.full(10, 9.0)]
    assert statistics.aggregates(*sample).tolist() == [1.5, 1.5, 3.0]


def test_the_iqm_copes_with_a_different_number_of_seeds_in_every_game():
    sample = [np.full(100 + game, float(game)) for game in range(56)]  # their common multiple has over 50 digits
    assert statistics.interquartile_mean(*sample) == pytest.approx(27.5)


@pytest.mark.parametrize("shift", [0, 0.5, 1, 9])
def test_a_sampled_p_value_is_a_little_above_the_exact_one(shift):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 2, 5))
    exact = statistics.permutation_p(ours + shift, theirs, shuffles=252**2)
    assert exact <= statistics.permutation_p(ours + shift, theirs) <= exact + 0.025


@pytest.mark.slow
def test_the_bootstrap_equals_a_slow_loop():
    generator = np.random.default_rng(0)
    sample = [generator.normal(100 * game, 1, 8) for game in range(3)]
    draws = [statistics.aggregates(*(generator.choice(runs, 8) for runs in sample)) for _ in range(2000)]
    resampled = statistics.bootstrap(statistics.aggregates, sample, "full")
    for index, bounds in enumerate(np.percentile(draws, [2.5, 97.5], axis=0).T):
        assert resampled.estimate(index)[1:] == pytest.approx(bounds, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(("games", "seeds"), [(1, 5), (3, 3), (26, 5)])
def test_one_distribution_is_called_different_at_most_one_time_in_twenty(games, seeds):
    generator, trials = np.random.default_rng(0), 600
    samples = generator.lognormal(size=(trials, 2, games, seeds)) * 10.0 ** (np.arange(games)[:, None] % 4)
    alarms = sum(statistics.permutation_p(ours, theirs, shuffles=1000) <= 0.05 for ours, theirs in samples)
    assert 0 < alarms / trials <= 0.05


def test_a_real_difference_is_usually_found():
    samples = np.random.default_rng(0).normal(size=(100, 2, 3, 5))
    assert sum(statistics.permutation_p(ours + 1.5, theirs, 1000) <= 0.05 for ours, theirs in samples) > 85


def test_the_least_p_and_holms_correction():
    assert statistics.least_p([np.zeros(3)], [np.zeros(3)]) == 2 / 20
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_of_a_raw_difference_is_welchs(seed):
    generator = np.random.default_rng(seed)
    ours, theirs = generator.normal(5, 9, 2 + seed), generator.normal(0, 2, 4)
    interval = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert statistics.mean_difference(ours, theirs) == pytest.approx((ours.mean() - theirs.mean(), *interval))


@pytest.mark.parametrize(("games", "comparisons", "seeds"), [(1, 1, 4), (1, 2, 5), (2, 1, 3), (3, 1, 2)])
def test_the_fewest_seeds_that_can_give_a_verdict(games, comparisons, seeds):
    assert statistics.seeds_for_a_verdict(games, comparisons) == seeds
