"""How often `rainbow compare` calls two samples of one distribution different.

python scripts/false_alarms.py --out results/benchmarks/false_alarms.json
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import report

from rainbow.study.scores.statistics import SIGNIFICANCE, permutation_p

SHAPES = ((1, 5), (3, 3), (26, 5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    generator, shares = np.random.default_rng(0), {}
    for games, seeds in SHAPES:
        samples = generator.lognormal(size=(options.trials, 2, games, seeds))
        alarms = [permutation_p(*sample) <= SIGNIFICANCE for sample in samples]
        shares[f"{games} game(s), {seeds} seeds"] = sum(alarms) / options.trials
    report({"trials": options.trials, "false_alarm_share": shares}, options.out)


if __name__ == "__main__":
    main()
