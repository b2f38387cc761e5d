"""Raw or human-normalized: telling when a file's scores are plainly one of them, and making them raw."""

import re
from statistics import fmean, median

from rainbow.envs.published import published_scores
from rainbow.errors import BadInput
from rainbow.runs.scoring import score_text

Scores = dict[str, list[float]]  # one variant's, by game; only games with a human score

_NORMALIZED_TITLE = re.compile(r"(?<!un)(?<!un.)(?<!non.)(?<!de)normali[sz]ed|(?<![a-z])hns(?![a-z])", re.IGNORECASE)
_LEAST_TELLING_RANDOM_SCORE = 50  # in games with smaller points, a raw score may well be 0.4
# Over twice a perfect game's normalized score, which leaves room for other tables of human scores.
_MOST_NORMALIZED = {"pong": 3, "freeway": 3, "tennis": 7, "boxing": 25}
_MOST_NORMALIZED_MEDIAN, _GAMES_FOR_A_MEDIAN = 100, 3


def why_normalized(scores: Scores, column: str) -> str:
    """Empty unless the column's name says so, or most games have fractions under a tenth of random play's score."""
    if _NORMALIZED_TITLE.search(column):
        return f"its column is called {column}"
    random = {game: published_scores()[game].random for game in scores}
    telling = [game for game in scores if random[game] >= _LEAST_TELLING_RANDOM_SCORE]
    tiny = [
        game
        for game in telling
        if abs(fmean(scores[game])) < random[game] / 10 and any(score % 1 for score in scores[game])
    ]
    if len(tiny) <= len(telling) / 2:
        return ""
    game = tiny[0]
    return f"{game} has {score_text(fmean(scores[game]))}, where random play scores {score_text(random[game])}"


def why_not_normalized(scores: Scores) -> str:
    """Empty unless they are too large, as raw scores and percentages are."""
    for game, most in _MOST_NORMALIZED.items():
        if abs(score := max(scores.get(game, [0]), key=abs)) > most:
            return f"{game} has {score_text(score)}"
    middle = median(map(fmean, scores.values()))
    is_too_large = len(scores) >= _GAMES_FOR_A_MEDIAN and middle > _MOST_NORMALIZED_MEDIAN
    return f"the median game has {score_text(middle)}" if is_too_large else ""


def raw_score(game: str, normalized: float, place: str) -> float:
    if (at := published_scores().get(game)) is None:
        raise BadInput(f"{place}: --normalized needs a human score, and {game} has none; correct or remove its rows")
    return at.random + normalized * (at.human - at.random)
