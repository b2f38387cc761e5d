"""What a score counts, and how a reader sees it."""

from collections.abc import Mapping
from typing import Any

BARE_REWARDS = "bare_rewards"  # in a protocol with wrappers: the score is of the rewards beneath them
OTHER_TEXTS = "other_texts"  # in a saved evaluation's, if its --env-kwargs were not the run's: the name that it has


def score_text(score: float) -> str:
    """At least three significant digits, less trailing zeros: 1,234.5, 21.0, 1.25, 0.01, 3e-06, 1.235e+12."""
    if abs(score) < 10:
        return str(float(f"{score:.3g}") or 0.0)  # never -0.0
    return f"{score:,.1f}" if abs(score) < 1e9 else f"{score:.4g}"


def counts_wrappers_rewards(protocol: Mapping[str, Any]) -> bool:
    """Earlier releases counted what `--wrappers` added to the rewards. Their protocols lack this mark."""
    return bool(protocol.get("wrappers")) and not protocol.get(BARE_REWARDS)
