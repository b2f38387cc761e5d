import csv
import json
import re
import tomllib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from rainbow.envs.published import human_normalized, published_scores
from rainbow.runs.baseline_file import stored_baselines
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.settings.presets import preset_settings

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
STUDY = RESULTS / "atari100k"
OF_THE_FIRST_VERSION = {"space-invaders-priorities"}


def section(heading, page="results/README.md"):
    text = (ROOT / page).read_text(encoding="utf-8").replace("\N{MINUS SIGN}", "-")
    return text.split(f"# {heading}\n")[1].split("\n## ")[0]


def prose(heading, page="results/README.md"):
    """A section on one line, without the targets of its links."""
    return " ".join(re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", section(heading, page)).split())


def table_rows(heading, page="results/README.md"):
    """The cells of every table row in one section of a page."""
    lines = section(heading, page).splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]


def last_evaluation(run):
    return read_lines(run / "evaluations.jsonl")[-1]


@pytest.mark.slow
def test_the_published_runs_give_the_published_tables(tmp_path, command):
    def tables(folder):
        return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.tex")}

    command("compare", STUDY, "--baseline", "no-priority", "--published", "der", "drq", "spr", "bbf", "--out", tmp_path)
    assert "games.tex" in tables(tmp_path) and tables(tmp_path) == tables(STUDY / "report")


def test_the_results_page_shows_every_run():
    shown, game = {}, ""
    for row in table_rows("Atari 100k")[2:]:
        game, variant, scores = row[0] or game, row[1].strip("`"), row[2:5]
        shown |= {(game, variant, seed): int(s.replace(",", "")) for seed, s in enumerate(scores, 1) if s}
    runs = csv.DictReader((STUDY / "report" / "runs.csv").read_text(encoding="utf-8").splitlines())
    assert shown == {(run["game"], run["variant"], int(run["seed"])): int(float(run["score"]) + 0.5) for run in runs}


def test_the_results_page_shows_the_measured_baselines():
    measured = json.loads((RESULTS / "baselines.json").read_text())
    rows = table_rows("What no learning scores")[2:]
    shown = {game: (float(random), float(held.split()[0])) for game, random, held in rows}
    assert shown == {game: (round(each["random"], 1), round(each["held"], 1)) for game, each in measured.items()}


@pytest.mark.parametrize(
    ("heading", "study", "average"),
    [
        ("Pong with `fast`", "fast-pong", np.median),
        ("Space Invaders with `fast`", "fast-space-invaders", np.mean),
        ("Priorities on Space Invaders", "space-invaders-priorities", np.mean),
        ("Breakout with `fast`", "fast-breakout", np.mean),
    ],
)
def test_the_results_page_shows_every_run_of_fast(heading, study, average):
    shown = {row[0].strip("`"): row[1:] for row in table_rows(heading)[2:]}
    assert sum(len(row[:-3]) for row in shown.values()) == len(list(RESULTS.glob(f"{study}/*/*-seed*")))
    for variant, (*scores, middle, random, held) in shown.items():
        runs = runs_of(f"{study}/*/fast-{variant}")
        means = [last_evaluation(run)["mean"] for run in runs]
        assert scores == [f"{mean:.1f}" for mean in means] and middle == f"**{average(means):.1f}**"
        assert [random, held] == [f"{score:.1f}" for score in measured_baselines(runs[0])]


@pytest.mark.parametrize(
    ("study", "preset", "changes"),
    [
        ("fast-pong", "fast", {"steps": 300_000}),
        ("fast-space-invaders", "fast", {}),
        ("space-invaders-priorities", "fast", {}),
        ("fast-breakout", "fast", {}),
        ("fast-atari-10", "fast", {"sticky_actions": 0.25}),
        ("fast-100k", "fast-100k", {}),
        ("drq", "drq", {}),
    ],
)
def test_the_published_runs_have_the_presets_values(study, preset, changes):
    values = preset_settings(preset, version=1 if study in OF_THE_FIRST_VERSION else 0) | changes
    values.pop("replay_storage", None)  # which changes no result
    configs = list(RESULTS.glob(f"{study}/*/{preset}-full-seed*/config.toml"))
    assert configs
    for config in configs:
        stored = tomllib.loads(config.read_text(encoding="utf-8"))
        assert {name: stored[name] for name in values} == values


def test_the_results_page_shows_the_run_of_drq():
    (run,) = RESULTS.glob("drq/*/*")
    ((score, _, _, random, held),) = table_rows("`drq` on Road Runner")[2:]
    measured = json.loads((RESULTS / "baselines.json").read_text())["road_runner"]
    assert score == f"**{last_evaluation(run)['mean']:,.0f}**"
    assert [random, held] == [f"{measured[name]:.0f}" for name in ("random", "held")]


def published_means():
    """By game, and then by method."""
    (table,) = (ROOT / "rainbow").rglob("published_methods.csv")
    return {row["game"]: row for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines())}


def test_the_results_page_shows_every_run_of_the_learning_benchmark():
    games = json.loads((RESULTS / "benchmarks" / "learning.json").read_text())["games"]
    measured = []
    for game, runs in games.items():
        baselines = runs.pop("baselines")
        trivial = [f"{baselines[name]:.1f}" for name in ("random", "held")]
        for trainer, run in runs.items():
            score = run["score_by_minute"][-1][1]
            speed = [f"{run['steps_per_second']:,}", f"{run['share_of_bare_emulator']:.0%}"]
            measured.append([game, trainer, f"{score:.1f}", *speed, *trivial])
    assert table_rows("Score against CPU time")[2:] == measured


def test_the_results_page_shows_every_early_evaluation():
    shown = {row[0]: row[1:] for row in table_rows("The first frames of `paper`")}
    logs = list(RESULTS.glob("paper-early/*/*/evaluations.jsonl"))
    measured = json.loads((RESULTS / "baselines.json").read_text())
    assert logs
    for log in logs:
        lines = read_lines(log)
        game = lines[0]["game"]
        *scores, random, held = shown[game]
        assert [cell for cell in scores if cell] == [f"{line['mean']:.1f}" for line in lines]
        assert [random, held] == [f"{measured[game][name]:.1f}" for name in ("random", "held")]


def test_the_results_page_shows_the_shipped_policys_scores():
    played = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("space_invaders*.json"))]
    measured = json.loads((RESULTS / "baselines.json").read_text())
    trivial = [measured["space_invaders"], measured["space_invaders, sticky"]]
    figures = [[each["mean"], each["std"], b["random"], b["held"]] for each, b in zip(played, trivial, strict=True)]
    shown = [row[1:] for row in table_rows("The Space Invaders policy")[2:]]
    assert shown == [[f"{x:.1f}" for x in row] for row in figures]


def test_the_results_page_shows_every_evaluation_of_the_shipped_policys_run():
    page = (RESULTS / "README.md").read_text(encoding="utf-8")
    lines = read_lines(RESULTS / "fast-long" / "evaluations.jsonl")
    assert lines
    for line in lines:
        assert f"{line['mean']:.1f} at step {line['step'] / 1e6}M" in page


def late_training_score(run, step=1_000_000):
    """The mean score of the training games that ended after that step."""
    lines = pairwise(read_lines(run / "metrics.jsonl"))
    counted = [(line, line["games"] - before["games"]) for before, line in lines if before["step"] >= step]
    late = [(line["score"], games) for line, games in counted if games]
    return np.average([score for score, _ in late], weights=[games for _, games in late])


def measured_baselines(run):
    baselines = stored_baselines(RunFolder(run), RunFolder(run).final_evaluation()["protocol"])
    return [baselines["random"], baselines["held"]]


@pytest.mark.parametrize("game", ["Breakout", "SpaceInvaders"])
def test_the_results_page_shows_every_minatar_run(game):
    (row,) = [row for row in table_rows("MinAtar") if row[0] == game]
    runs = sorted(RESULTS.glob(f"minatar/MinAtar_{game}-v0/*"))
    training = [late_training_score(run) for run in runs]
    assert row[1] == ", ".join(f"{score:.1f}" for score in training)
    assert row[2] == f"**{np.mean(training):.1f}**"
    assert row[4] == ", ".join(f"{last_evaluation(run)['mean']:.1f}" for run in runs)
    assert row[5:] == [f"{score:.1f}" for score in measured_baselines(runs[0])]


def read_json(name):
    return json.loads((RESULTS / name).read_text(encoding="utf-8"))


def runs_of(pattern):
    runs = sorted(RESULTS.glob(f"{pattern}-seed*"), key=lambda run: (run.parent, int(run.name.rpartition("seed")[2])))
    assert runs, pattern
    return runs


def final_scores(pattern):
    return [last_evaluation(run)["mean"] for run in runs_of(pattern)]


def length_steps(pattern):
    (steps,) = {last_evaluation(run)["step"] for run in runs_of(pattern)}
    return steps


def training_minutes(run):
    lines = [{"step": 0}, *read_lines(run / "metrics.jsonl")]
    return sum((line["step"] - before["step"]) / line["steps_per_second"] for before, line in pairwise(lines)) / 60


def minutes_on_two_cores(heading, study):
    """The whole command's time, which only the results page records. The run's log must account for most of it."""
    minutes, seconds = re.search(r"on two cores, a run takes (\d+) minutes(?: (\d+) seconds)?", prose(heading)).groups(
        "0"
    )
    whole = int(minutes) + int(seconds) / 60
    assert whole - 1 < training_minutes(runs_of(f"{study}/*/fast-full")[0]) < whole
    return round(whole)


def minutes_of_fast_100k():
    return [training_minutes(run) for run in runs_of("fast-100k/*/*")]


# Each of the next functions gives every number of one row of the README's table, in order, from its source.


def pong_figures():
    pattern = "fast-pong/pong/fast-full"
    scores, uniform = final_scores(pattern), final_scores("fast-pong/pong/fast-no-priority")
    random, _ = measured_baselines(runs_of(pattern)[0])
    p_value = read_json("fast-pong/report/comparison.json")["verdicts"]["full"]["p_value"]
    return (
        f"{length_steps(pattern) / 1e3:g}k {minutes_on_two_cores('Pong with `fast`', 'fast-pong')} 2 "
        f"{np.median(scores):.1f} {len(scores)} {min(scores):.1f} {max(scores):.1f} "
        f"{random:.1f} {np.median(uniform):.1f} {p_value:.3f}"
    )


def space_invaders_figures():
    study = "fast-space-invaders"
    pattern = f"{study}/*/fast-full"
    scores, (_, held) = final_scores(pattern), measured_baselines(runs_of(pattern)[0])
    return (
        f"{length_steps(pattern) / 1e6:g}M {minutes_on_two_cores('Space Invaders with `fast`', study)} 2 "
        f"{np.mean(scores):.1f} {len(scores)} {held:.0f}"
    )


def breakout_figures():
    pattern = "fast-breakout/*/fast-full"
    scores, (random, _) = final_scores(pattern), measured_baselines(runs_of(pattern)[0])
    return f"{length_steps(pattern) / 1e6:g}M {np.mean(scores):.0f} {len(scores)} {random:.1f}"


def dopamines_scores(agent, games):
    """At 8M frames, halfway between the two nearest that it has."""
    rows = csv.DictReader((ROOT / "rainbow/study/scores/dopamine.csv").read_text(encoding="utf-8").splitlines())
    halfway = {row["game"]: (float(row["6M"]) + float(row["10M"])) / 2 for row in rows if row["agent"] == agent}
    return {game: halfway[game] for game in games}


def median_normalized(scores):
    return np.median([human_normalized(game, score) for game, score in scores.items()])


def atari_10_training_scores():
    """By game, over the last million frames, as Dopamine's are."""
    return {run.parent.name: late_training_score(run, 1_750_000) for run in runs_of("fast-atari-10/*/*")}


def atari_10_figures():
    runs = runs_of("fast-atari-10/*/fast-full")
    scores = {run.parent.name: last_evaluation(run)["mean"] for run in runs}
    beside = [atari_10_training_scores(), *(dopamines_scores(agent, scores) for agent in ("rainbow", "iqn"))]
    return (
        f"-10 {4 * length_steps('fast-atari-10/*/*') / 1e6:g}M {np.median([*map(training_minutes, runs)]):.0f} "
        f"{median_normalized(scores):.2f} {len(scores)} "
        + " ".join(f"{median_normalized(each):.2f}" for each in beside)
    )


def shipped_policy_figures():
    later = read_json("space_invaders.json")
    (own,) = [line for line in read_lines(RESULTS / "fast-long/evaluations.jsonl") if line["step"] == later["step"]]
    scores, held = own["scores"] + later["scores"], read_json("baselines.json")["space_invaders"]["held"]
    return f"{later['step'] / 1e6:g}M {np.mean(scores):.0f} {len(scores)} {held:.0f}"


def fast_100k_figures():
    """Its scores come from the results page, which test_results_fast_100k.py ties to the runs."""
    rows = {row[0]: row[1:] for row in table_rows("`fast-100k`")}
    games, minutes = len(published_means()), minutes_of_fast_100k()
    iqm, interval = rows[f"IQM of {games} games"][:2]
    (untuned,) = (f"{name} {cells[0]}" for name, cells in rows.items() if re.fullmatch(r"IQM of \d+ without †", name))
    published = " ".join(rows[method][-1] for method in ("DER", "DrQ(ε)", "SPR", "BBF"))
    return numbers_in(
        f"{length_steps('fast-100k/*/*') / 1e3:g}k {np.median(minutes):.0f} {iqm} {interval} "
        f"{games} {untuned} {published}"
    )


def data_efficient_figures():
    games = ("road_runner", "jamesbond", "space_invaders")
    scores = [final_scores(f"atari100k/{game}/data-efficient-full") for game in games]
    (seeds,) = {len(each) for each in scores}
    published = [published_scores()[game].data_efficient_100k for game in games[:2]]
    figures = [*map(np.mean, scores), *published, read_json("baselines.json")["space_invaders"]["held"]]
    return f"{length_steps('atari100k/*/*') / 1e3:g}k {seeds} " + " ".join(f"{figure:,.0f}" for figure in figures)


def minatar_figures():
    breakout, invaders = (
        [late_training_score(run) for run in runs_of(f"minatar/MinAtar_{game}-v0/*")]
        for game in ("Breakout", "SpaceInvaders")
    )
    (seeds,) = {len(breakout), len(invaders)}
    published = " ".join(row[3] for row in table_rows("MinAtar")[2:])  # read off a paper's figures, so in no run file
    return (
        f"1M {length_steps('minatar/*/*') / 1e6:g}M {seeds} {np.mean(breakout):.1f} {np.mean(invaders):.0f} {published}"
    )


def cliffwalk_figures():
    largest = read_lines(RESULTS / "cliffwalk/updates.jsonl")[-1]
    return " ".join(f"{int(np.median(largest[replay]) + 0.5):,}" for replay in ("prioritized", "uniform"))


def speed_figures():
    ratios = []
    for name, ours in (("training", "rainbow"), ("training_plain", "rainbow-plain")):
        for preset in ("data-efficient", "paper"):
            milliseconds = read_json(f"benchmarks/{name}.json")[preset]["ms_per_step_1_thread"]
            ratios.append(f"{milliseconds['pfrl'] / milliseconds[ours]:.1f}")
    return " ".join(ratios)


def memory_figures():
    by_game = read_json("benchmarks/memory_sizes.json")["compressed_gb_per_million"]
    megabytes = [round(1000 * size) for game, size in by_game.items() if game != "mean"]
    least, most = ((size + 5) // 10 / 100 for size in (min(megabytes), max(megabytes)))  # a half rounds up
    full = read_lines(runs_of("fast-100k/boxing/*")[0] / "metrics.jsonl")[-1]  # of a raw replay that holds every step
    return f"{least:.2f} {most:.2f} {len(megabytes)} {full['replay_gb'] * 1e6 / full['step']:.1f}"


def auto_figures():
    tasks = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
    scores = [final_scores(f"auto/{task}/*") for task in tasks]
    (seeds,) = {len(each) for each in scores}
    zoo = {row[0].strip("`"): float(row[-1] or "nan") for row in table_rows("`auto`")[2:]}  # in no run file
    figures = [*map(np.median, scores), *map(zoo.get, tasks)]
    return f"{length_steps('auto/CartPole-v1/*') / 1e3:g}k {seeds} " + " ".join(f"{figure:.0f}" for figure in figures)


HEADLINES = {
    "`auto`": auto_figures,
    "Atari-10": atari_10_figures,
    "Pong": pong_figures,
    "Space Invaders": space_invaders_figures,
    "Breakout": breakout_figures,
    "The policy above": shipped_policy_figures,
    "`fast-100k`": fast_100k_figures,
    "`data-efficient`": data_efficient_figures,
    "MinAtar": minatar_figures,
    "Blind Cliffwalk": cliffwalk_figures,
    "Speed": speed_figures,
    "Memory": memory_figures,
}


def numbers_in(text):
    """As they are written, but for those in links' targets and in code."""
    return " ".join(re.findall(r"-?\d+(?:[,.]\d+)*[kM]?", re.sub(r"\]\([^)]*\)|`[^`]*`", "", text)))


def test_every_headline_figure_is_that_of_its_source():
    rows = table_rows("Headline figures", "README.md")[2:]
    shown = {re.match(r"\[(.*?)\]", row[0])[1]: numbers_in(" ".join(row)) for row in rows}
    assert shown == {name: figures() for name, figures in HEADLINES.items()}


def test_the_figures_of_the_readmes_first_screen_are_those_of_their_sources():
    said, pattern = prose("rainbow", "README.md"), "fast-pong/pong/fast-full"
    minutes = minutes_on_two_cores("Pong with `fast`", "fast-pong")
    assert f"{length_steps(pattern) / 1e3:g}k # wins most games of Pong after {minutes} minutes on 2 cores" in said
    assert all(np.mean(np.array(last_evaluation(run)["scores"]) > 0) > 0.5 for run in runs_of(pattern))
    python = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["requires-python"]
    assert f"Python {python.removeprefix('>=')} or later" in said


def test_the_readme_leads_with_the_learning_benchmark_and_atari_10():
    said, measured = prose("rainbow", "README.md").replace("*", ""), read_json("benchmarks/learning.json")
    fast, ppo = (
        [
            dict(measured["games"][game][trainer]["score_by_minute"])[measured["minutes"]]
            for game in ("pong", "breakout")
        ]
        for trainer in ("rainbow, fast", "Stable-Baselines3 PPO")
    )
    assert f"In {measured['minutes']:g} minutes of one CPU core, the preset `fast` reaches {fast[0]} on Pong" in said
    assert f"and {fast[1]} on Breakout, where Stable-Baselines3's PPO has {ppo[0]} and {ppo[1]}." in said
    _, _, minutes, median, *_ = atari_10_figures().split()
    assert f"score is {median} after about {minutes} minutes a game" in said


def test_the_readmes_first_screen_gives_atari_100k():
    _, minutes, iqm, *_, spr, _ = fast_100k_figures().split()
    said = prose("rainbow", "README.md").replace("*", "")
    assert f"an IQM of {iqm} after about {minutes} minutes a game on one core, where SPR's is {spr}." in said


def test_the_results_page_counts_the_won_games_of_pong():
    said, pattern = prose("Pong with `fast`"), "fast-pong/pong/fast-full"
    games = [score for run in runs_of(pattern) for score in last_evaluation(run)["scores"]]
    assert f"won {sum(score > 0 for score in games)} of their {len(games)} games" in said


def test_the_figures_of_the_readmes_limits_are_those_of_their_sources():
    def games(pattern):
        return len({run.parent.name for run in runs_of(pattern)})

    frames = min(read_lines(run / "metrics.jsonl")[-1]["frames"] for run in runs_of("paper-early/*/*"))
    (early_score,) = final_scores("paper-early/space_invaders/*")
    ablations = ("atari100k/road_runner", "fast-pong/pong")
    fewest_seeds, most_seeds = (len(runs_of(f"{study}/*-no-priority")) for study in ablations)
    second_seeds = len(list(RESULTS.glob("fast-100k/*/*-seed2")))
    assert numbers_in(section("Limits", "README.md")) == (
        f"{4 * preset_settings('paper')['steps'] / 1e6:g}M {frames / 1e6:.1f}M {early_score:.0f} "
        f"{games('fast-*/*/fast-full')} {games('fast-*/*/fast-full') - games('fast-atari-10/*/*')} "
        f"{games('fast-100k/*/*') - second_seeds} {games('fast-100k/*/*')} {fewest_seeds} {most_seeds}"
    )


def test_fast_100k_takes_the_same_time_on_every_page():
    minutes = minutes_of_fast_100k()
    said = f"about {np.median(minutes):.0f} minutes on one core"
    assert said in prose("Cost", "docs/recipes/fast-100k.md")
    assert said in (ROOT / "configs/fast-100k.toml").read_text(encoding="utf-8")
    assert said in prose("`fast-100k`") and f"from {min(minutes):.0f} to {max(minutes):.0f}," in prose("`fast-100k`")
