"""What a person sees: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from tqdm import tqdm

from rainbow.runs.scoring import score_text
from rainbow.settings.config import Config

WARNING = "rainbow: warning: "
_SECONDS_BETWEEN_LINES = 10
_RECENT_EPISODES = 10
_PINNED_MASS = 0.3


def duration(seconds: float) -> str:
    minutes, hours = round(seconds / 60), seconds / 3600
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{hours:.1f} h" if hours < 48 else f"{hours / 24:.1f} days"


def summarize(evaluation: dict) -> str:
    scores = evaluation["scores"]
    spread = "" if evaluation.get("std") is None else f" ± {score_text(evaluation['std'])} (sd)"
    extremes = f"{min(scores):g} to {max(scores):g}"
    parts = [f"mean {score_text(evaluation['mean'])}{spread} over {len(scores)} episode(s), {extremes}"]
    if evaluation.get("human_normalized") is not None:
        parts.append(f"human-normalized {evaluation['human_normalized']:.3f}")
    if evaluation.get("random_score") is not None:
        parts.append(f"published random play {evaluation['random_score']:g}")
    is_atari = "fire_on_reset" in evaluation["protocol"]
    return "; ".join([*parts, f"{evaluation['truncated']} cut by {'the frame cap' if is_atari else 'a time limit'}"])


def pinned_values(config: Config, end_atom_mass: float, reward_range: Sequence[float] | None) -> str:
    """Empty unless returns pile up on an end atom of a fixed range, and such rewards can add up to more."""
    # An untrained network already has 2 / atoms there.
    if config.adaptive_range or not config.is_categorical or end_atom_mass < max(_PINNED_MASS, 3 / config.atoms):
        return ""
    # The reward that, on every step for ever, sums to each end. A little further out, to allow for rounding.
    low, high = (end * (1 - config.discount) * 1.0001 for end in (config.value_min, config.value_max))
    if reward_range and config.reward_bonus == "none" and low <= reward_range[0] and reward_range[1] <= high:
        return ""
    return (
        f"Values are pinned at an end atom, with {end_atom_mass:.0%} of the mass: "
        f"returns reach beyond [{config.value_min:g}, {config.value_max:g}]. Widen --value-min and --value-max."
    )


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._bar: tqdm | None = None
        self._scores: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self.start(0, 0)

    def say(self, message: str) -> None:
        if not self.quiet:
            with suppress(OSError):  # Ctrl-C also ends the `tee` that we write to, and must not cost the run
                tqdm.write(message)
                sys.stdout.flush()

    def warn(self, message: str) -> None:
        """Shown even when quiet."""
        with suppress(OSError):
            tqdm.write(WARNING + message, file=sys.stderr)

    def start(self, step: int, total: int) -> None:
        self._total, self._shown_step, self._shown_at = total, step, time.monotonic()
        if step < total and not self.quiet and sys.stdout.isatty():
            self._bar = tqdm(
                total=total, initial=step, unit=" steps", unit_scale=True, dynamic_ncols=True, file=sys.stdout
            )

    def advance(self, step: int, finished_scores: list[float]) -> None:
        self._scores.extend(finished_scores)
        if self._bar is not None:
            if finished_scores:
                self._bar.set_postfix_str(self._recent_score(), refresh=False)
            self._bar.update(step - self._bar.n)
        elif (elapsed := time.monotonic() - self._shown_at) >= _SECONDS_BETWEEN_LINES or step == self._total:
            speed = (step - self._shown_step) / max(elapsed, 1e-9)
            self.say(
                f"step {step:,} of {self._total:,} ({step / self._total:.0%}), {speed:,.0f} steps/s, "
                f"{duration((self._total - step) / speed)} left{self._recent_score(', ')}"
            )
            self._shown_step, self._shown_at = step, time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _recent_score(self, opening: str = "") -> str:
        return f"{opening}recent score {score_text(fmean(self._scores))}" if self._scores else ""
