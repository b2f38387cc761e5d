"""Grids, equal steps, and the points of the figures."""

import csv
import json

import pytest

from rainbow.runs import records
from rainbow.study.report import figures
from rainbow.study.report.curve_figures import draw_games
from rainbow.study.scores.comparison import Comparison
from rainbow.study.scores.curves import read_curves
from rainbow.study.scores.results import Selection, gather
from rainbow.study.scores.score_file import read_mapping
from rainbow.study.sweeps.grid import read_sweep_file
from tests.study.builders import LINE, write_run


def sweep_file(tmp_path, text):
    (tmp_path / "sweep.toml").write_text(f'games = "pong"\npreset = "smoke"\n{text}\n')
    return tmp_path / "sweep.toml"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_grid_gives_a_variant_for_each_combination(tmp_path):
    jobs = read_sweep_file(sweep_file(tmp_path, '[grid]\nn_step = [3, "5"]\nlearning-rate = [1e-3, 1e-4]')).jobs()
    assert {job.config.label: (job.config.n_step, job.config.learning_rate) for job in jobs} == {
        f"n-step={n},learning-rate={rate}": (n, rate) for n in (3, 5) for rate in (0.001, 0.0001)
    }
    crossed = sweep_file(tmp_path, 'variants = ["full", "dqn"]\n[grid]\npreset = ["fast", "paper"]')
    assert [(job.config.label, job.config.num_envs) for job in read_sweep_file(crossed).jobs()] == [
        ("preset=fast", 16), ("preset=paper", 32), ("dqn,preset=fast", 16), ("dqn,preset=paper", 32)
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid]\nn_step = 3", "line 4: n_step must be a list"),
        ("[grid]\nn_step = []", "must be a list"),
        ("[grid]\nn_step = [3, 0]", "line 4: n-step must be at least 1"),
        ("[grid]\nn_stp = [3]", "did you mean n-step?"),
        ("[grid]\nn_step = [3, 3.0]", "twice"),
        ("[grid]\nseed = [1, 2]", "cannot set seed"),
        ("grid = 3", "table of lists"),
        ('variants = "no-double"\n[grid]\ndouble = [true, false]', "both the variant no-double and [grid]"),
        ("[grid]\n" + "".join(f"{name} = {list(range(2, 200))}\n" for name in ("n_step", "atoms", "history")), "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_grid_is_refused(tmp_path, refusal, text, cause):
    assert cause in refusal("sweep", sweep_file(tmp_path, text), "--out", tmp_path / "out")


@pytest.mark.slow
def test_the_score_is_shown_against_each_setting(tmp_path, command):
    for (n, atoms), score in {(10, 11): 1, (10, 21): 3, (5, 11): 6, (5, 21): 10}.items():
        write_run(tmp_path, f"n-step={n},atoms={atoms}", score, env="CartPole-v1", n_step=n, atoms=atoms)
    assert "The best of 4 variants is flattered" in command("compare", tmp_path, "--out", tmp_path / "out")
    shown = [(row["setting"], row["value"], row["CartPole-v1 mean"]) for row in rows(tmp_path / "out" / "grid.csv")]
    assert shown == [("n-step", "5", "8"), ("n-step", "10", "2"), ("atoms", "11", "3.5"), ("atoms", "21", "6.5")]
    assert (tmp_path / "out" / "grid.pdf").exists()


def test_presets_of_other_lengths_compare_at_one_step(tmp_path, command, refusal):
    short = write_run(tmp_path, score=1, steps=100_000)
    long = write_run(tmp_path, score=2, preset="fast", steps=200_010)  # evaluated at 100,005, in the round of 100,000
    for run in (short, long):
        (run / "config.toml").write_text((run / "config.toml").read_text().replace('label = "full"', ""))
    assert "--step N" in refusal("compare", tmp_path)
    result = json.loads(command("compare", tmp_path, "--step", "100k", "--json"))
    assert result["scores"] == {"pong": {"data-efficient-full": [1], "fast-full": [1002]}}
    assert "not evaluated at step 7 (only at: 50000, 100000)" in refusal("compare", tmp_path, "--step", 7)


def write_log(path, steps, speed):
    lines = (LINE | {"step": step, "score": step / 1000, "steps_per_second": speed} for step in steps)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.slow
def test_curves_csv_has_the_plotted_points(tmp_path, command):
    for seed, speed in ((1, 100), (2, 25)):
        write_log(write_run(tmp_path, score=seed, seed=seed) / "metrics.jsonl", range(1000, 100_001, 1000), speed)
    command("compare", tmp_path, "--x-axis", "hours", "--out", tmp_path / "out")
    points = {(row["curve"], int(row["step"])): row for row in rows(tmp_path / "out" / "curves.csv")}
    assert len(points) == 2 + 50 + 50 and points["training", 4000]["mean"] == "3.5"
    last = {
        name: float(points["evaluation", 100_000][name]) for name in ("runs", "frames", "hours", "mean", "low", "high")
    }
    assert last == pytest.approx({"runs": 2, "frames": 400_000, "hours": 2500 / 3600, "mean": 1.5, "low": 1, "high": 2})


@pytest.mark.parametrize(("evaluations", "label", "points"), [(2, "evaluation score", 2), (1, "training score", 50)])
def test_the_scores_over_the_priorities_make_a_curve(tmp_path, evaluations, label, points):
    run = write_run(tmp_path)
    write_log(run / "metrics.jsonl", range(1000, 100_001, 1000), 1)
    log = run / "evaluations.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[-evaluations:]))
    selection = Selection(False, None, None)
    comparison = Comparison(gather([tmp_path], selection, read_mapping([], [], None)), None, selection, [])
    plots = list(figures.make_plots(comparison, read_curves(comparison), "steps"))
    (scores, _) = next(plot.figure.axes for plot in plots if plot.name == "priorities")
    assert (scores.get_ylabel(), len(scores.lines[0].get_xdata())) == (label, points)


@pytest.mark.slow
def test_a_long_log_is_sampled_evenly_and_whole_lines_only(tmp_path):
    write_log(tmp_path / "log", range(1, 50_001), 1)
    every, sample = records.read_lines(tmp_path / "log"), records.sample_lines(tmp_path / "log", {})
    steps = [line["step"] for line in sample]
    assert sample == [every[step - 1] for step in sorted(set(steps))] and len(sample) < 5000
    assert (steps[0], steps[-1]) == (1, 50_000) and {(step - 1) // 1000 for step in steps} == set(range(50))


@pytest.mark.slow
@pytest.mark.parametrize("lines", [100, 1500])
def test_a_log_with_500_actions_keeps_its_curves(tmp_path, lines):
    shares = {f"action_share/{action}": 0.001953125 for action in range(500)}
    log = write_run(tmp_path, steps=150_000) / "metrics.jsonl"
    steps = range(150_000 // lines, 150_001, 150_000 // lines)
    log.write_text("".join(json.dumps(LINE | shares | {"step": step, "score": 7}) + "\n" for step in steps))
    comparison = Comparison(gather([tmp_path], Selection(), read_mapping([], [], None)), None, Selection(), [])
    curves = {curve.kind: curve for curve in read_curves(comparison)}
    assert curves["training"].steps.tolist() == curves["priority_ess"].steps.tolist() == [*range(3000, 150_001, 3000)]
    assert set(curves["training"].mean) == {7}
    sampled = [line["step"] for line in records.sample_lines(log, {})]
    assert sampled == sorted(set(sampled)) and (sampled[0], sampled[-1]) == (steps[0], 150_000)


@pytest.mark.parametrize("length", [1, 8190, 8191, 8192, 100_000])
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_the_last_lines_are_whole_at_any_length(tmp_path, length, end):
    lines = [letter * length for letter in (b"a", b"b", b"c")]
    (tmp_path / "log").write_bytes(b"\n".join(lines) + end)
    assert [records.last_lines(tmp_path / "log", count) for count in (1, 2, 5)] == [lines[2:], lines[1:], lines]


def test_close_scores_get_different_ticks(tmp_path):
    run = write_run(tmp_path, env="CartPole-v1")
    lines = (LINE | {"step": step, "score": 1000 + step / 1e6} for step in (10_000, 100_000))
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    comparison = Comparison(gather([run], Selection(), read_mapping([], [], None)), None, Selection(), [])
    (axes,) = draw_games(comparison, read_curves(comparison), "training", "steps").axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert len(set(labels)) == len(labels) > 2 and "1.00005k" in labels


def test_json_reads_only_the_ends_of_the_logs(tmp_path, command):
    run = write_run(tmp_path, score=3)
    write_log(run / "metrics.jsonl", range(1000, 100_001, 1000), 1)
    for log in run.glob("*.jsonl"):
        log.write_text("never read\n" + log.read_text())
    assert json.loads(command("compare", run, "--json"))["scores"] == {"pong": {"full": [3]}}
