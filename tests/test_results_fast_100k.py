"""The results page's section on `fast-100k`, against the runs that it comes from."""

import re
from statistics import fmean, median

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rainbow.envs.published import human_normalized
from rainbow.envs.source import EnvSource
from rainbow.runs.request import resolve
from rainbow.settings.config import EnvSettings
from rainbow.training.build import build_network
from tests.test_results import (
    final_scores,
    measured_baselines,
    prose,
    published_means,
    runs_of,
    table_rows,
)

HEADING = "`fast-100k`"
GAMES = sorted({run.parent.name for run in runs_of("fast-100k/*/*")})
ROWS = {row[0]: row[1:] for row in table_rows(HEADING)}


def ours(game):
    return final_scores(f"fast-100k/{game}/*")


def baselines(game):
    return measured_baselines(runs_of(f"fast-100k/{game}/*")[0])


def beside(game):
    return [float(published_means()[game][method]) for method in ("der", "drq", "spr", "bbf-rr2")] + baselines(game)


def middle_half_mean(scores):
    quarter = len(scores) // 4
    return fmean(sorted(scores)[quarter : len(scores) - quarter])


def test_the_page_shows_every_run():
    shown = {name.rstrip("†"): [cell for cell in cells if cell] for name, cells in ROWS.items()}
    measured = {game: [f"{score:,.1f}" for score in ours(game) + beside(game)] for game in GAMES}
    assert {name: cells for name, cells in shown.items() if name in published_means()} == measured


@pytest.mark.parametrize(("name", "aggregate"), [("IQM", middle_half_mean), ("Median", median), ("Mean", fmean)])
@pytest.mark.parametrize("which", ["games", "without †"])
def test_the_aggregates_and_their_intervals_follow_from_the_games(name, aggregate, which):
    games = [game for game in GAMES if which == "games" or game in ROWS]
    scores = [[human_normalized(game, each) for each in (ours(game)[0], *beside(game))] for game in games]
    first, interval, *others = ROWS[f"{name} of {len(games)} {which}"]
    assert [first.strip("*"), *others] == [f"{aggregate(column):z.2f}" for column in zip(*scores, strict=True)]

    draws = np.random.default_rng(1).choice([row[0] for row in scores], (4000, len(games)))
    values = [aggregate(draw) for draw in draws.tolist()]
    for shown, share in zip(map(float, interval.split(" to ")), (0.025, 0.975), strict=True):
        least, most = np.quantile(values, [share - 0.01, share + 0.01])
        assert least - 0.005 <= shown <= most + 0.005


def test_the_page_says_where_the_preset_stands_against_spr():
    *_, teraflops, published = ROWS["SPR"]
    times = float(teraflops.replace(",", "")) / float(ROWS["`fast-100k`"][3])
    assert f"above the {published} published for SPR, which takes {times:.0f} times the arithmetic" in prose(HEADING)
    assert float(ROWS["IQM of 26 games"][0].strip("*")) > float(published)
    untuned, _, _, _, spr, *_ = ROWS["IQM of 20 without †"]
    assert float(untuned.strip("*")) < float(spr)


def test_the_page_names_the_games_without_skill():
    named = re.search(r"On ([\w, ]+) seed 1 does not beat both baselines", prose(HEADING))
    without_skill = [game for game in GAMES if ours(game)[0] <= max(baselines(game))]
    assert (re.split(", | and ", named[1]) if named else []) == without_skill


def test_the_page_gives_the_arithmetic_of_the_presets_network():
    config = resolve({"game": "pong", "preset": "fast-100k"}).config
    network = build_network(config, EnvSource(config.only(EnvSettings)).spaces, {})
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(config.batch_size, 4, 84, 84, dtype=torch.uint8))
    update = 5 * counter.get_total_flops()  # three passes forward, and one back that counts as two
    _, gigaflops, updates, teraflops, _ = ROWS["`fast-100k`"]
    assert [gigaflops, updates] == [f"{update / 1e9:.2f}", f"{config.total_updates / 1e3:.0f}k"]
    assert teraflops == f"{update * config.total_updates / 1e12:.0f}"
