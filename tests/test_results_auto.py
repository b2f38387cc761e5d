"""The results page's tables of `auto` and of the shipped agents, against the runs that they come from."""

import numpy as np
import pytest

from rainbow.agent.policy_file import read_policy_file, shipped_agents
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import safe_name
from rainbow.settings.resolve import to_config
from tests.test_results import (
    final_scores,
    last_evaluation,
    length_steps,
    measured_baselines,
    read_json,
    runs_of,
    table_rows,
    training_minutes,
)


def assert_shown(cells, figures):
    """To as many places as each cell has. Empty cells are passed over."""
    cells = [cell.strip("*").replace(",", "") for cell in cells if cell]
    places = [len(cell.partition(".")[2]) for cell in cells]
    assert list(map(float, cells)) == [round(float(each), count) for each, count in zip(figures, places, strict=True)]


def over_seeds(pattern):
    scores, runs = final_scores(pattern), runs_of(pattern)
    return [*scores, np.median(scores), np.median(list(map(training_minutes, runs))), *measured_baselines(runs[0])]


def test_the_page_shows_every_run_of_auto():
    rows = {safe_name(row[0].strip("`")): row[1:-1] for row in table_rows("`auto`")[2:]}
    assert rows.keys() == {run.parent.name for run in runs_of("auto/*/*")}
    for task, cells in rows.items():
        assert_shown(cells, over_seeds(f"auto/{task}/auto-full"))


def test_every_seed_takes_the_better_action_in_every_episode_of_jackpot():
    for run in runs_of("auto/*Jackpot*/*"):
        assert set(last_evaluation(run)["scores"]) == {0, 1000}


def test_the_page_shows_every_run_with_and_without_memory():
    variants = {"gru": "with-memory", "none": "full"}
    rows = {
        f"auto-memory/*{task}*/auto-{variants[memory]}": cells
        for task, memory, *cells in table_rows("`auto` with memory")[2:]
    }
    assert sum(len(runs_of(pattern)) for pattern in rows) == len(runs_of("auto-memory/*/*"))
    for pattern, cells in rows.items():
        assert_shown(cells, over_seeds(pattern))


def test_the_page_shows_every_run_on_a_grid_and_on_images():
    rows = table_rows("`auto` on a grid and on images")[2:]
    assert len(rows) == len(runs_of("auto-pictures/*/*"))
    for task, preset, *cells in rows:
        (run,) = runs_of(pattern := f"auto-pictures/{safe_name(task.strip('`'))}/{preset.strip('`')}-full")
        assert length_steps(pattern) == 150_000
        assert_shown(cells, [last_evaluation(run)["mean"], training_minutes(run), *measured_baselines(run)])


def test_the_published_runs_of_auto_have_its_settings_of_today():
    for run in runs_of("auto*/*/auto-*"):
        config = RunFolder(run).read_config()
        basis = ("env", "seed", "memory", "preset_kind", "max_episode_frames")
        assert config == to_config({name: getattr(config, name) for name in basis})


def test_the_page_shows_every_run_of_the_benchmark_of_small_tasks():
    envs = read_json("benchmarks/small_tasks.json")["envs"]
    rows = table_rows("`auto` against CPU time")
    runs = [(env, trainer, run) for env, results in envs.items() for trainer, run in results["runs"].items()]
    for (env, trainer, run), (*names, seconds, score, to_goal) in zip(runs, rows[2 : 2 + len(runs)], strict=True):
        assert names == [env, trainer]
        assert_shown([seconds, score], run["score_by_second"][-1])
        assert to_goal == ("never" if run["seconds_to_the_goal"] is None else f"{run['seconds_to_the_goal']:.0f}")
    for (env, results), (name, *cells) in zip(envs.items(), rows[4 + len(runs) :], strict=True):
        fast, plain = (results["steps_per_second"][backend] for backend in ("fast-cpu", "plain"))
        trivial = [results["baselines"][each] for each in ("random", "held")]
        assert name == env
        assert_shown([cell.rstrip("×") for cell in cells], [*trivial, fast, plain, fast / plain])


@pytest.mark.parametrize("name", shipped_agents())
def test_the_page_shows_each_shipped_agent(name):
    ((preset, steps, _, *cells),) = [row[1:-1] for row in table_rows("The shipped agents") if row[0] == f"`{name}`"]
    header, evaluation = read_policy_file(shipped_agents()[name]).header, read_json("agents.json")[name]
    assert (preset, header.score, len(evaluation["scores"])) == (f"`{header.preset}`", evaluation["mean"], 30)
    trivial = [evaluation["baselines"][each] for each in ("random", "held")]
    assert_shown([steps, *cells], [header.step, evaluation["mean"], *trivial])
