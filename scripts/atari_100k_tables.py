"""Print a study's scores on Atari 100k beside the published ones, as the Markdown tables of results/README.md.

    python scripts/atari_100k_tables.py results/fast-100k

`rainbow compare` draws runs again within each game, which needs two seeds. These intervals draw games instead.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

from rainbow.envs.published import human_normalized
from rainbow.runs.baseline_file import stored_baselines
from rainbow.runs.finding import find_runs
from rainbow.runs.folder import RunFolder
from rainbow.study.scores import published_methods
from rainbow.study.scores.statistics import RESAMPLES, aggregates

METHODS = {"der": "DER", "drq": "DrQ(ε)", "spr": "SPR", "bbf-rr2": "BBF"}
BASELINES = {"random": "Random play", "held": "Held action"}
AGGREGATES = ("IQM", "Median", "Mean")  # in the order of `aggregates`
# Those on which `fast-100k` was tuned, or the version of `fast` that it builds on.
TUNING_GAMES = {"asterix", "boxing", "breakout", "demon_attack", "freeway", "pong"}


def read_scores(study):
    """By game: each seed's score, and then the published means and the baselines."""
    table = Path(published_methods.__file__).with_name("published_methods.csv").read_text(encoding="utf-8")
    published = {row["game"]: row for row in csv.DictReader(table.splitlines())}
    ours, others = defaultdict(dict), {}
    for run in (RunFolder(each.path) for each in find_runs(study) if each.state == "done"):
        config, evaluation = run.read_config(), run.final_evaluation()
        ours[config.game][config.seed] = evaluation["mean"]
        if config.seed == 1:
            baselines = stored_baselines(run, evaluation["protocol"])
            others[config.game] = [float(published[config.game][name]) for name in METHODS]
            others[config.game] += [baselines[name] for name in BASELINES]
    return ours, others


def game_rows(ours, others):
    seeds = sorted({seed for each in ours.values() for seed in each})
    yield ["Mean of 100 games", *(f"Seed {seed}" for seed in seeds), *METHODS.values(), *BASELINES.values()]
    for game in sorted(ours):
        scores = [*map(ours[game].get, seeds), *others[game]]
        yield [game + "†" * (game in TUNING_GAMES), *("" if each is None else f"{each:,.1f}" for each in scores)]


def over_games(scores, axis=-1):
    """`aggregates` of one score a game, with the games along `axis`."""
    return aggregates(*np.moveaxis(scores, axis, 0)[..., None])


def aggregate_rows(ours, others):
    yield ["Human-normalized", "Seed 1", "95% interval", *METHODS.values(), *BASELINES.values()]
    for games, which in ((sorted(ours), "games"), (sorted(ours.keys() - TUNING_GAMES), "without †")):
        rows = [[human_normalized(game, each) for each in (ours[game][1], *others[game])] for game in games]
        columns = np.transpose(rows)
        drawn = stats.bootstrap([columns[0]], over_games, n_resamples=RESAMPLES, method="percentile", rng=0)
        for name, values, low, high in zip(AGGREGATES, over_games(columns), *drawn.confidence_interval, strict=True):
            first, *beside = (f"{each:z.2f}" for each in values)
            interval = f"{low:z.2f} to {high:z.2f}"
            yield [f"{name} of {len(games)} {which}", f"**{first}**", interval, *beside]


def markdown(header, *rows):
    lines = [header, ["---"] * len(header), *([cell.replace("-", "\N{MINUS SIGN}") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path, help="a sweep's folder, with seed 1 and its baselines for every game")
    scores = read_scores(parser.parse_args().study)
    print(markdown(*aggregate_rows(*scores)), markdown(*game_rows(*scores)), sep="\n\n")


if __name__ == "__main__":
    main()
