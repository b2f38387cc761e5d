"""Write the tables of results/README.md from the runs and measurements beside it.

    python scripts/results_page.py

Each function in TABLES gives a header and then rows. They go between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import csv
import json
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import stats

from rainbow.agent.policy_file import read_policy_file, shipped_agents
from rainbow.envs.published import human_normalized, published_scores
from rainbow.runs.baseline_file import stored_baselines
from rainbow.runs.folder import RunFolder
from rainbow.study.scores import statistics

RESULTS = Path(__file__).parents[1] / "results"
PAGE = RESULTS / "README.md"
BASELINES = ["Random play", "Held action"]

# Each task of `auto`, and the decimal places of its scores.
AUTO_TASKS = {
    "CartPole-v1": 1,
    "Acrobot-v1": 1,
    "MountainCar-v0": 1,
    "LunarLander-v3": 1,
    "Taxi-v4": 2,
    "FrozenLake8x8-v1": 2,
    "own_tasks:Shop-v0": 0,
    "minigrid:MiniGrid-LavaGapS5-v0": 2,
    "own_tasks:Jackpot-v0": 0,
}
# RL Baselines3 Zoo's benchmark (Raffin 2020).
ZOO_DQN = {"CartPole-v1": 500.0, "Acrobot-v1": -76.6, "MountainCar-v0": -100.8, "LunarLander-v3": 154.4}
# Read off the figures of Obando-Ceron and Castro 2021.
MINATAR_RAINBOW = {"Breakout": "6.9", "SpaceInvaders": "47"}
# The mean and the standard deviation of the 100 runs of Agarwal et al. 2021.
DRQ_ON_ROAD_RUNNER = 11_211, 3_898
METHODS_AT_100K = {"der": "DER", "drq": "DrQ(ε)", "spr": "SPR", "bbf-rr2": "BBF"}
# Those on which `fast-100k` was tuned, or `fast`, which it builds on.
TUNING_GAMES = {"asterix", "boxing", "breakout", "demon_attack", "freeway", "pong"}


def read_json(name):
    return json.loads((RESULTS / name).read_text(encoding="utf-8"))


def published_table(name):
    return list(csv.DictReader(Path(statistics.__file__).with_name(name).read_text(encoding="utf-8").splitlines()))


def run_groups(study):
    """A study's runs, in the order of their seeds, by the task and the rest of the folder's name."""
    groups = defaultdict(list)
    for path in sorted(RESULTS.glob(f"{study}/*/*-seed*"), key=lambda path: int(path.name.rpartition("seed")[2])):
        config = RunFolder(path).read_config()
        groups[config.game or config.env, path.name.rpartition("-seed")[0]].append(RunFolder(path))
    return dict(sorted(groups.items()))


def final_score(run):
    return run.final_evaluation()["mean"]


def training_score(run, from_step):
    """The mean of the training games that ended after that step."""
    lines = [pair for pair in pairwise(run.read_metrics()) if pair[0]["step"] >= from_step]
    scored = [(line["score"], line["games"] - before["games"]) for before, line in lines if "score" in line]
    return np.average([score for score, _ in scored], weights=[count for _, count in scored])


def training_minutes(run):
    lines = pairwise([{"step": 0}, *run.read_metrics()])
    return sum((line["step"] - before["step"]) / line["steps_per_second"] for before, line in lines) / 60


def both(baselines):
    return [baselines["random"], baselines["held"]]


def baselines_of(run):
    return both(stored_baselines(run, run.final_evaluation()["protocol"]))


def cell(value, places=1):
    return "" if value is None else f"{value:z,.{places}f}".replace("-", "\N{MINUS SIGN}")


def cells(values, places=1):
    return [cell(value, places) for value in values]


def over_seeds(runs, average, places=1):
    """Every seed's score in one cell, and then their average."""
    scores = [final_score(run) for run in runs]
    return ["; ".join(cells(scores, places)), f"**{cell(average(scores), places)}**"]


def auto_cells(runs, places):
    minutes = np.median([training_minutes(run) for run in runs])
    return [*over_seeds(runs, np.median, places), cell(minutes), *cells(baselines_of(runs[0]), places)]


def auto():
    yield ["150k steps, mean of 100 episodes", "Seeds 1 to 5", "Median", "Minutes", *BASELINES, "RL Zoo's DQN"]
    for (task, _), runs in sorted(run_groups("auto").items(), key=lambda item: list(AUTO_TASKS).index(item[0][0])):
        yield [f"`{task}`", *auto_cells(runs, AUTO_TASKS[task]), cell(ZOO_DQN.get(task))]


def auto_memory():
    yield ["Mean of 100 episodes", "`--memory`", "Seeds 1 to 5", "Median", "Minutes", *BASELINES]
    for (task, _), runs in run_groups("auto-memory").items():
        yield [task.split("-")[1], runs[0].read_config().memory, *auto_cells(runs, 2)]


def auto_pictures():
    yield ["150k steps, seed 1", "Preset", "Score", "Minutes", *BASELINES]
    for (task, _), (run,) in run_groups("auto-pictures").items():
        figures = [final_score(run), training_minutes(run), *baselines_of(run)]
        yield [f"`{task}`", f"`{run.read_config().preset}`", *cells(figures)]


def own_data_rows(labels):
    """Each with the scores' cells, the runs, and the baselines."""
    for name, (label, places) in labels.items():
        runs = read_json("own-data/runs.json")[name]
        scores, trivial = [run["score"] for run in runs], [runs[0]["rule"], *both(runs[0]["baselines"])]
        ours = [label, "; ".join(cells(scores, places)), f"**{cell(np.median(scores), places)}**"]
        yield (
            ours,
            {key: np.median([run[key] for run in runs]) for key in ("seconds", "steps_per_second")},
            cells(trivial, places),
        )


def logs():
    yield ["Mean of 100 episodes", "Seeds 1 to 5", "Median", "Seconds", "The rule", *BASELINES]
    labels = {
        "log and simulator": ("Battery: the log and 2,000 steps", 0),
        "simulator alone": ("Battery: no log and 10,000 steps", 0),
        "log alone": ("Battery: the log alone", 0),
        "noisy log alone": ("Battery: a log alone, a tenth of it random", 0),
        "demonstrations": ("DoorKey-5x5: 20 demonstrations and 2,000 steps", 2),
    }
    for ours, medians, trivial in own_data_rows(labels):
        yield [*ours, cell(medians["seconds"], 0), *trivial]


def vectors():
    yield ["Mean of 100 episodes", "Seeds 1 to 5", "Median", "Seconds", "Steps a second", "The rule", *BASELINES]
    for ours, medians, trivial in own_data_rows(
        {"cartpoles": ("`CartPole-v1`", 1), "shops": ("`own_tasks:Shops-v0`", 0)}
    ):
        yield [*ours, *cells(medians.values(), 0), *trivial]


def small_tasks():
    envs = read_json("benchmarks/small_tasks.json")["envs"]
    trainers = list(envs["CartPole-v1"]["runs"])
    yield ["Last score (seconds in all; seconds to the goal)", *trainers, *BASELINES]
    for task, measured in envs.items():
        row = [task]
        for run in map(measured["runs"].get, trainers):
            seconds, score = run["score_by_second"][-1]
            row.append(f"{cell(score)} ({seconds:.0f}; {cell(run['seconds_to_the_goal'], 0) or 'never'})")
        yield [*row, *cells(both(measured["baselines"]))]


def learning():
    yield ["Game", "Trainer", "Last score", "Steps a second", *BASELINES]
    for game, runs in read_json("benchmarks/learning.json")["games"].items():
        baselines = cells(both(runs.pop("baselines")))
        for trainer, run in runs.items():
            yield [game, trainer, cell(run["score_by_minute"][-1][1]), cell(run["steps_per_second"], 0), *baselines]


def atari_10():
    theirs = ["Dopamine's DQN", "Its Rainbow", "Its IQN"]
    yield ["8M frames, seed 1", "Mean of 30 games", "Training games", *theirs, *BASELINES, "Minutes"]
    dopamine = {
        (row["game"], row["agent"]): (float(row["6M"]) + float(row["10M"])) / 2
        for row in published_table("dopamine.csv")
    }
    normalized, minutes = [], []
    for (game, _), (run,) in run_groups("fast-atari-10").items():
        published = [dopamine[game, agent] for agent in ("dqn", "rainbow", "iqn")]
        scores = [final_score(run), training_score(run, 1_750_000), *published, *baselines_of(run)]
        normalized.append([human_normalized(game, score) for score in scores])
        minutes.append(training_minutes(run))
        yield [game, *cells(scores), cell(minutes[-1], 0)]
    first, *others = cells(np.median(normalized, axis=0), 2)
    yield ["Median, human-normalized", f"**{first}**", *others, cell(np.median(minutes), 0)]


def variant_rows(study, average):
    for (_, name), runs in run_groups(study).items():
        yield [f"`{name.removeprefix('fast-')}`", *over_seeds(runs, average), *cells(baselines_of(runs[0]))]


def pong():
    yield ["300k steps, mean of 30 games", "Seeds 1 to 10", "Median", *BASELINES]
    yield from variant_rows("fast-pong", np.median)


def priorities():
    yield ["2M steps, mean of 30 games", "Seeds 1 to 5", "Mean", *BASELINES]
    yield from variant_rows("space-invaders-priorities", np.mean)


def breakout():
    yield ["2M steps, mean of 30 games", "Seeds 1 to 3", "Mean", *BASELINES]
    yield from variant_rows("fast-breakout", np.mean)


def shipped():
    yield ["Agent", "Steps", "Mean of 30 new games", "In Gymnasium, of 10", *BASELINES]
    evaluations = read_json("agents.json")
    for name, path in sorted(shipped_agents().items()):
        header = read_policy_file(path).header
        elsewhere = np.mean(evaluations[name]["in_gymnasium"]) if header.env.game else None
        scores = [header.score, elsewhere, *both(evaluations[name]["baselines"])]
        yield [f"`{name}`", cell(header.step, 0), *cells(scores)]


def paper_early():
    steps = range(100_000, 600_001, 100_000)
    yield ["Evaluation at step", *(f"{step // 1000}k" for step in steps), *BASELINES]
    for (game, _), (run,) in run_groups("paper-early").items():
        means = {line["step"]: line["mean"] for line in run.read_evaluations()}
        yield [game, *cells([*map(means.get, steps), *both(read_json("baselines.json")[game])])]


def data_efficient():
    yield ["Game", "Variant", "Seeds 1 to 3", "Mean", "van Hasselt et al. 2019", *BASELINES]
    for (game, name), runs in run_groups("atari100k").items():
        beside = [published_scores()[game].data_efficient_100k, *baselines_of(runs[0])]
        variant = name.removeprefix("data-efficient-")
        yield [game, f"`{variant}`", *over_seeds(runs, np.mean, 0), *cells(beside, 0)]


def drq():
    yield ["Seed 1, mean of 100 games", "Published DrQ(ε)", "Its standard deviation over runs", *BASELINES]
    (((game, _), (run,)),) = run_groups("drq").items()
    yield cells([final_score(run), *DRQ_ON_ROAD_RUNNER, *both(read_json("baselines.json")[game])], 0)


def scores_at_100k():
    """By game: each seed's score; and the published means, followed by the baselines."""
    published = {row["game"]: row for row in published_table("published_methods.csv")}
    return {
        game: (
            [final_score(run) for run in runs],
            [*(float(published[game][method]) for method in METHODS_AT_100K), *baselines_of(runs[0])],
        )
        for (game, _), runs in run_groups("fast-100k").items()
    }


def over_games(scores, axis=-1):
    """The IQM, the median and the mean of one score a game, with the games along `axis`."""
    return statistics.aggregates(*np.moveaxis(scores, axis, 0)[..., None])


def fast_100k():
    """`rainbow compare` draws runs again within each game, which needs two seeds. These intervals draw games."""
    yield ["Human-normalized", "Seed 1", "95% interval", *METHODS_AT_100K.values(), *BASELINES]
    scores = {game: [ours[0], *others] for game, (ours, others) in scores_at_100k().items()}
    for games, which in ((sorted(scores), "games"), (sorted(scores.keys() - TUNING_GAMES), "without †")):
        columns = np.transpose([[human_normalized(game, each) for each in scores[game]] for game in games])
        drawn = stats.bootstrap([columns[0]], over_games, n_resamples=statistics.RESAMPLES, method="percentile", rng=0)
        rows = zip(("IQM", "Median", "Mean"), over_games(columns), *drawn.confidence_interval, strict=True)
        for name, values, *interval in rows:
            first, *others = cells(values, 2)
            yield [f"{name} of {len(games)} {which}", f"**{first}**", " to ".join(cells(interval, 2)), *others]


def fast_100k_games():
    yield ["Mean of 100 games", "Seed 1; seed 2", *METHODS_AT_100K.values(), *BASELINES]
    for game, (ours, others) in scores_at_100k().items():
        yield [game + "†" * (game in TUNING_GAMES), "; ".join(cells(ours)), *cells(others)]


def minatar():
    columns = ["Training score, 1M to 2M", "Mean", "Published Rainbow", "Final network, 100 games"]
    yield ["2M steps, seeds 1 to 3", *columns, *BASELINES]
    for (task, _), runs in run_groups("minatar").items():
        game, training = re.split("[/-]", task)[1], [training_score(run, 1_000_000) for run in runs]
        ours = ["; ".join(cells(training)), f"**{cell(np.mean(training))}**"]
        yield [game, *ours, MINATAR_RAINBOW[game], over_seeds(runs, np.mean)[0], *cells(baselines_of(runs[0]))]


TABLES = [
    auto,
    auto_memory,
    auto_pictures,
    logs,
    vectors,
    small_tasks,
    learning,
    atari_10,
    pong,
    breakout,
    priorities,
    shipped,
    paper_early,
    data_efficient,
    drq,
    fast_100k,
    fast_100k_games,
    minatar,
]


def markdown(header, *rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def with_tables(page):
    for table in TABLES:
        start, end = f"<!-- table: {table.__name__} -->\n", "<!-- end -->"
        if page.count(start) != 1:
            raise SystemExit(f"{PAGE} must have the line {start.strip()} once")
        before, rest = page.split(start)
        page = f"{before}{start}{markdown(*table())}{rest[rest.index(end) :]}"
    return page


def main():
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
