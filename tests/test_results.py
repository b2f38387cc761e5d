"""What is published, against the runs that it comes from."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rainbow.agent.policy_file import read_policy_file, shipped_agents
from rainbow.envs.source import EnvSource
from rainbow.runs.request import resolve
from rainbow.settings.config import EnvSettings
from rainbow.settings.presets import preset_settings
from rainbow.settings.resolve import to_config
from rainbow.training.build import build_network
from scripts import results_page
from scripts.results_page import PAGE, RESULTS, cells, final_score, read_json, run_groups


@pytest.mark.slow
def test_the_pages_tables_are_up_to_date():
    page = PAGE.read_text(encoding="utf-8")
    assert results_page.with_tables(page) == page, "run scripts/results_page.py"


@pytest.mark.slow
def test_the_published_runs_give_the_published_report(tmp_path, command):
    def tables(folder):
        return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.tex")}

    study = RESULTS / "atari100k"
    command("compare", study, "--against", "no-priority", "--published", "der", "drq", "spr", "bbf", "--out", tmp_path)
    assert "games.tex" in tables(tmp_path) and tables(tmp_path) == tables(study / "report")


@pytest.mark.parametrize(
    ("study", "preset", "version", "changes"),
    [
        ("fast-pong", "fast", 2, {"steps": 300_000}),
        ("space-invaders-priorities", "fast", 0, {"sticky_actions": 0.25}),
        ("fast-breakout", "fast", 0, {}),
        ("fast-atari-10", "fast", 2, {"sticky_actions": 0.25}),
        ("fast-100k", "fast-100k", 0, {}),
        ("drq", "drq", 0, {}),
    ],
)
def test_the_published_runs_have_the_presets_values(study, preset, version, changes):
    values = preset_settings(preset, {"preset_version": version}) | changes  # version 0 is the latest
    values.pop("replay_storage", None)  # which changes no result
    configs = list(RESULTS.glob(f"{study}/*/{preset}-full-seed*/config.toml"))
    assert configs
    for config in configs:
        stored = tomllib.loads(config.read_text(encoding="utf-8"))
        assert {name: stored[name] for name in values} == values


def test_the_published_runs_of_auto_have_its_settings_of_today():
    configs = [run.read_config() for runs in run_groups("auto*").values() for run in runs if "auto" in run.path.name]
    assert configs
    for config in configs:
        basis = ("env", "seed", "memory", "preset_kind", "max_episode_frames")
        assert config == to_config({name: getattr(config, name) for name in basis})


@pytest.mark.parametrize("name", shipped_agents())
def test_a_shipped_agent_carries_its_published_score(name):
    scores = read_json("agents.json")[name]["scores"]
    assert len(scores) == 30 and read_policy_file(shipped_agents()[name]).header.score == pytest.approx(np.mean(scores))


def test_the_page_gives_the_arithmetic_of_fast_100ks_network():
    config = resolve({"game": "pong", "preset": "fast-100k"}).config
    network = build_network(config, EnvSource(config.only(EnvSettings)).spaces, {})
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(config.batch_size, 4, 84, 84, dtype=torch.uint8))
    update = 5 * counter.get_total_flops()  # three passes forward, and one back that counts as two
    row = f"| {update / 1e9:.2f} | {config.total_updates / 1e3:.0f}k | {update * config.total_updates / 1e12:.0f} |"
    assert row in PAGE.read_text(encoding="utf-8")


def rows_of(table):
    """By their first cell, and then by their column's heading."""
    header, *rows = table()
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def headline_figures():
    """For each row of the README's table, the figures of its result and then those of its comparison."""
    tasks = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
    auto = run_groups("auto")
    medians = [np.median([final_score(run) for run in auto[task, "auto-full"]]) for task in tasks]
    yield cells([*medians, *map(results_page.ZOO_DQN.get, tasks)], 0)

    games = read_json("benchmarks/learning.json")["games"]
    trainers = ("rainbow, fast", "Stable-Baselines3 PPO")
    yield cells(games[game][each]["score_by_minute"][-1][1] for each in trainers for game in ("pong", "breakout"))

    median = rows_of(results_page.atari_10)["Median, human-normalized"]
    yield [median[column] for column in ("Training games", "Its Rainbow", "Its IQN")]

    suite = rows_of(results_page.fast_100k)
    iqms = suite["IQM of 26 games"], suite["IQM of 20 without †"]
    yield [row[column].strip("*") for column in ("Seed 1", "SPR") for row in iqms]

    times = [
        read_json("benchmarks/training.json")[each]["ms_per_step_1_thread"] for each in ("data-efficient", "paper")
    ]
    yield cells(each[trainer] for trainer in ("rainbow", "pfrl") for each in times)


@pytest.mark.slow
def test_the_readmes_headline_figures_are_those_of_the_data():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    section = readme.split("## Headline figures")[1].split("\n## ")[0]
    rows = re.findall(r"^\| \[.*?\|(.*)", section, re.MULTILINE)
    assert [re.findall(r"\N{MINUS SIGN}?\b\d+(?:\.\d+)?", row) for row in rows] == list(headline_figures())
