"""The centre, spread and bend that `Standardise` needs for each feature of a vector.

They are the running mean and deviation, with no bend, unless a sample of the replay shows one of two things:

- Outliers, such as a glitch or a sentinel for "no reading", make up most of the deviation. They are left out.
- The feature spans orders of magnitude. It is bent into its logarithm, down to the scale that it first had.
"""

import numpy as np

from rainbow.jit import compiled

_COUNT, _MEAN, _SQUARES, _LOW, _HIGH, _HAS_THIRD_VALUE, _FIRST_MODE, _FIRST_WIDTH = range(ROWS := 8)
_MANY_VALUES = 20
_FENCE = 10  # times the usual reach
_WIDEST_STRAIGHT = 300  # times the first width
_STEPS_IN_THE_FIRST_WIDTH = 10  # that a bent feature tells apart


def new_statistics(features: int) -> np.ndarray:
    return np.zeros((ROWS, features))


@compiled()
def add_rows(statistics: np.ndarray, rows: np.ndarray) -> None:
    """Welford's running mean and sum of squared deviations, and the extremes, for each column."""
    for row in rows:
        for column, value in enumerate(row):
            each = statistics[:, column]
            if each[_COUNT] == 0:
                each[_LOW] = each[_HIGH] = value
            if each[_LOW] != each[_HIGH] and value != each[_LOW] and value != each[_HIGH]:
                each[_HAS_THIRD_VALUE] = 1
            each[_LOW], each[_HIGH] = min(each[_LOW], value), max(each[_HIGH], value)
            each[_COUNT] += 1
            change = value - each[_MEAN]
            each[_MEAN] += change / each[_COUNT]
            each[_SQUARES] += change * (value - each[_MEAN])


def fit(statistics: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A feature with two values, such as a rare flag, has their distance for its spread, and not its deviation."""
    deviation, varied = np.sqrt(statistics[_SQUARES] / statistics[_COUNT]), statistics[_HAS_THIRD_VALUE].nonzero()[0]
    centre, spread, bend = statistics[_MEAN].copy(), statistics[_HIGH] - statistics[_LOW], np.zeros_like(deviation)
    spread[varied] = deviation[varied]
    _correct(statistics, varied, np.sort(sample.T[varied].astype(np.float64, order="C")), centre, spread, bend)
    return centre, spread, bend


@compiled()
def _correct(
    statistics: np.ndarray,
    columns: np.ndarray,
    samples: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    bend: np.ndarray,
) -> None:
    """Each correction sets in by degrees, so that a feature near a threshold does not jump from fit to fit."""
    for index, column in enumerate(columns):
        values, each = samples[index], statistics[:, column]
        distinct = np.concatenate((values[:1], values[1:][values[1:] != values[:-1]]))  # a sentinel counts once
        if len(distinct) < 2:
            continue
        middle, is_rich = distinct[(len(distinct) - 1) // 2], len(distinct) >= _MANY_VALUES
        distances = np.sort(np.abs(distinct - middle))
        reach = distances[max(1, int((0.9 if is_rich else 0.5) * (len(distinct) - 1)))]

        if max(each[_HIGH] - middle, middle - each[_LOW]) > _FENCE * reach:
            usual = values[np.abs(values - middle) <= _FENCE * reach]
            has_two_values = ((usual == usual[0]) | (usual == usual[-1])).all()
            usual_spread = usual[-1] - usual[0] if has_two_values else usual.std()
            trust = min(1.0, max(0.0, 2 - spread[column] / usual_spread / 2))  # from twice as wide to four times
            centre[column] = trust * centre[column] + (1 - trust) * usual.mean()
            spread[column] = spread[column] ** trust * usual_spread ** (1 - trust)

        if is_rich and each[_FIRST_WIDTH] == 0:  # of the narrowest span that holds a quarter of the values
            quarter = len(distinct) // 4
            start = (distinct[quarter:] - distinct[:-quarter]).argmin()
            width, mode = distinct[start + quarter] - distinct[start], distinct[start + quarter // 2]
            each[_FIRST_WIDTH] = width
            each[_FIRST_MODE] = mode if abs(mode) > _FENCE * width else 0  # sizes grow from 0, if that is near
        straight = _WIDEST_STRAIGHT * each[_FIRST_WIDTH] / reach
        if 0 < straight < 1:
            centre[column] = each[_FIRST_MODE] + straight**4 * (centre[column] - each[_FIRST_MODE])
            bend[column] = (1 - straight) * spread[column] / each[_FIRST_WIDTH] * _STEPS_IN_THE_FIRST_WIDTH
