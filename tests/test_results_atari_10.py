"""The results page's table of Atari-10, against the runs that it comes from."""

import re

import pytest

from rainbow.envs.published import human_normalized, published_scores
from rainbow.runs.records import read_lines
from tests.test_results import (
    atari_10_training_scores,
    dopamines_scores,
    last_evaluation,
    measured_baselines,
    median_normalized,
    prose,
    runs_of,
    table_rows,
    training_minutes,
)

HEADING = "Atari-10 with `fast`"
RUNS = {run.parent.name: run for run in runs_of("fast-atari-10/*/*")}


def columns():
    """Each a score by game, in the table's order."""
    final = {game: last_evaluation(run)["mean"] for game, run in RUNS.items()}
    training = atari_10_training_scores()
    trivial = [{game: measured_baselines(run)[index] for game, run in RUNS.items()} for index in (0, 1)]
    return [final, training, *(dopamines_scores(agent, RUNS) for agent in ("dqn", "rainbow", "iqn")), *trivial]


def numbers(cells):
    return [float(cell.strip("*").replace(",", "")) for cell in cells if cell]


def test_the_page_shows_every_run():
    *rows, medians = table_rows(HEADING)[2:]
    measured = columns()
    assert [row[0] for row in rows] == list(RUNS)
    for game, *scores, normalized, minutes in rows:
        assert numbers(scores) == pytest.approx([each[game] for each in measured], abs=0.0501)
        assert normalized == f"{human_normalized(game, measured[0][game]):.2f}"
        assert minutes == f"{training_minutes(RUNS[game]):.0f}"
    assert numbers(medians[1:]) == pytest.approx([median_normalized(each) for each in measured], abs=0.005)


def test_the_page_names_the_games_without_skill():
    final, *_, random, held = columns()
    named = re.search(r"On ([\w, ]+) it does not beat both baselines", prose(HEADING))[1]
    assert re.split(", | and ", named) == [game for game in RUNS if final[game] <= max(random[game], held[game])]


def test_the_page_gives_the_median_without_double_dunks_score():
    scores = columns()[0] | {"double_dunk": published_scores()["double_dunk"].random}
    assert f"counted as 0, the median is {median_normalized(scores):.2f}" in prose(HEADING)


def test_the_page_counts_the_games_that_it_leads_and_gives_the_memory():
    _, training, _, rainbow, iqn, _, _ = columns()
    leads = [sum(training[game] > other[game] for game in RUNS) for other in (rainbow, iqn)]
    assert f"above Dopamine's Rainbow on {leads[0]} of the {len(RUNS)} games, and above its IQN on {leads[1]}" in prose(
        HEADING
    )
    peaks = [max(line["memory_gb"] for line in read_lines(run / "metrics.jsonl")) for run in RUNS.values()]
    assert f"from {min(peaks):.1f} to {max(peaks):.1f} GB" in prose(HEADING)
