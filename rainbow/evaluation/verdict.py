"""Two players on the same episodes: the difference between their scores, and what may be concluded."""

import math

import numpy as np

from rainbow.runs.records import Record
from rainbow.runs.scoring import score_text

CAVEAT = "This judges one policy, and not the method: another seed would give another. Use sweep and compare for that."


def judge(name: str, scores: list[float], rival: str, theirs: Record) -> Record:
    """The interval is Student's 95% one, of the differences episode by episode."""
    from scipy import stats  # slow to import

    differences = np.subtract(scores, theirs["scores"])
    mean, count = differences.mean().item(), len(differences)
    won, tied = np.mean(differences > 0).item(), np.mean(differences == 0).item()
    low = high = None
    if count > 1:
        margin = float(stats.t.ppf(0.975, count - 1) * differences.std(ddof=1) / math.sqrt(count))
        low, high = mean - margin, mean + margin
    if low is None or high is None:
        verdict = f"One episode cannot tell {name} from {rival}; give more --episodes."
    elif low > 0 or high < 0:
        verdict = f"{name} scores {score_text(abs(mean))} {'more' if low > 0 else 'less'} an episode than {rival}."
    elif tied == 1:
        verdict = f"{name} and {rival} score the same on all {count} episodes."
    else:
        verdict = f"These {count} episodes show no clear difference between {name} and {rival}; more --episodes might."
    figures = {"difference": {"value": mean, "low": low, "high": high}, "share_won": won, "share_tied": tied}
    return {"name": rival, "scores": theirs["scores"], "mean": theirs["mean"]} | figures | {"verdict": verdict}


def describe_verdict(against: Record) -> str:
    value, low, high = against["difference"].values()
    interval = "" if low is None else f", 95% interval {score_text(low)} to {score_text(high)}"
    tied = f", and tied {against['share_tied']:.0%}" if against["share_tied"] else ""
    lines = [
        f"against {against['name']}, whose mean on the same episodes is {score_text(against['mean'])}:",
        f"mean difference {score_text(value)}{interval}; won {against['share_won']:.0%} of the episodes{tied}",
    ]
    return "\n".join([*lines, against["verdict"], CAVEAT])
