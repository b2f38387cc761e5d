"""Sums over one logging interval, kept as plain numbers."""

from collections import Counter
from typing import Any

import numpy as np

from rainbow.agent.learner import UpdateResult
from rainbow.replay.windows import LEAST_LOSS

_INFO_KINDS, _COUNT_OF = ("info/", "final_info/"), "count of "
# Every sum that is not one of these, an action's or the info's is a figure of the updates.
_TALLIES = ("seconds", "steps", "void", "rewarded", "games", "score", "truncated", "updates")


def effective_sample_share(priorities: np.ndarray) -> float:
    """(Σp)² / (N·Σp²): 1 when all are equal, 1/N when one has everything."""
    return (priorities.sum() ** 2 / (len(priorities) * (priorities @ priorities))).item()


class IntervalMetrics:
    def __init__(self, action_names: list[str], info_names: tuple[str, ...] = ()) -> None:
        self._action_names, self._info_names = action_names, info_names
        self._sums: Any = Counter()

    def add_steps(self, outcomes: np.ndarray, ended: np.ndarray, seconds: float) -> None:
        """`outcomes` is from `EnvPool.collect`, and `ended` says where an episode has ended that counts."""
        sums = self._sums
        sums["seconds"] += seconds
        sums["steps"] += len(outcomes)
        actions = outcomes["action"][~outcomes["void"]]
        sums["void"] += len(outcomes) - len(actions)
        sums["rewarded"] += int(np.count_nonzero(outcomes["reward"]))
        for name, count in zip(self._action_names, np.bincount(actions).tolist(), strict=False):
            sums[name] += count
        if len(rows := ended.nonzero()[0]):
            score, truncated = outcomes["score"][rows].sum().item(), outcomes["truncated"][rows].sum().item()
            sums.update(games=len(rows), score=score, truncated=truncated)
        for name, values in zip(self._info_names, outcomes["info"].T, strict=True):
            for kind, among in zip(_INFO_KINDS, (values, values[ended]), strict=True):
                if len(given := among[np.isfinite(among)]):
                    sums.update({f"{kind}{name}": given.sum().item(), f"{_COUNT_OF}{kind}{name}": len(given)})

    def add_seconds(self, seconds: float, steps: int = 0) -> None:
        """With no step played."""
        self._sums.update(seconds=seconds, steps=steps)

    def add_update(self, result: UpdateResult[np.ndarray, float], priority_exponent: float) -> None:
        priorities = np.maximum(result.priorities, LEAST_LOSS, dtype=np.float64) ** priority_exponent
        figures = {"updates": 1, "loss": result.loss, "gradient_norm": result.gradient_norm, **result.metrics}
        for name, figure in figures.items():
            self._sums[name] += figure
        self._sums["priority_ess"] += effective_sample_share(priorities)

    def take(self) -> dict[str, float]:
        """The interval's means. Those of episodes or updates are left out if there were none."""
        sums, self._sums = self._sums, Counter()
        steps = sums["steps"] - sums["void"] or 1  # 0 if the only round was lost to a failing environment
        line = {"steps_per_second": sums["steps"] / (sums["seconds"] or 1), "reward_share": sums["rewarded"] / steps}
        for count in [name for name in sums if name.startswith(_COUNT_OF)]:
            line[count.removeprefix(_COUNT_OF)] = sums.pop(count.removeprefix(_COUNT_OF)) / sums.pop(count)
        per_update = [name for name in sums if name not in (*_TALLIES, *self._action_names)]
        line |= {name: sums[name] / sums["updates"] for name in per_update}
        if sums["games"]:
            line |= {"score": sums["score"] / sums["games"], "truncated_share": sums["truncated"] / sums["games"]}
        return line | {f"action_share/{name}": sums[name] / steps for name in self._action_names}

    def state_dict(self) -> dict[str, float]:
        return dict(self._sums)

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._sums = Counter(state)
