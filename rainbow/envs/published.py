"""Published scores of the 57 usual games, all with no-op starts and a cap of 108,000 frames.

Random and human: the standard table, as given by DeepMind's dqn_zoo. Data-efficient Rainbow at 100k steps:
van Hasselt et al. 2019, table 1. Rainbow's best snapshot in 200M frames: Hessel et al. 2018, tables 5 and 6.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple


class PublishedScores(NamedTuple):
    random: float
    human: float
    data_efficient_100k: float | None
    rainbow_200m: float | None


@cache
def published_scores() -> dict[str, PublishedScores]:
    _, *rows = csv.reader(Path(__file__).with_name("published_scores.csv").read_text().splitlines())
    return {
        game: PublishedScores(float(random), float(human), *(float(score) if score else None for score in agents))
        for game, random, human, *agents in rows
    }


def human_normalized(game: str, score: float) -> float | None:
    """0 for random play and 1 for the human tester; None for a game without those scores."""
    scores = published_scores().get(game)
    return None if scores is None else (score - scores.random) / (scores.human - scores.random)
