"""Some of a pool's environments, stepped in turn by one process, and the table that they report to."""

from typing import Any

import numpy as np

from rainbow.envs.source import EnvSource
from rainbow.envs.spaces import Spaces

IDLE = -1  # the action of an environment that sits a step out


def table_dtype(spaces: Spaces, info_names: tuple[str, ...] = ()) -> np.dtype:
    """One row for each environment. When an episode ends, `frame` is already the first of the next."""
    frame = (spaces.frame_dtype, spaces.frame_shape)
    return np.dtype(
        [
            ("action", np.int64),
            ("reward", np.float64),
            ("score", np.float64),  # of the episode that this step belongs to, so far
            ("episode_frames", np.int64),
            ("terminated", np.bool_),
            ("truncated", np.bool_),
            ("life_lost", np.bool_),
            ("cut", np.bool_),  # asks for the episode to be truncated; after the step, whether that is what ended it
            ("info", np.float64, (len(info_names),)),  # NaN where the step's info has no such number
            ("frame", *frame),
            ("final_frame", *frame),
            ("void", np.bool_),  # the step only reset its environment, so it is no transition. It is `truncated`
            ("unfinished", np.bool_),  # the episode was stopped, so its score does not count
        ],
        align=True,
    )


class EnvGroup:
    def __init__(
        self, source: EnvSource, table: np.ndarray, rows: range, render: bool = False, info_names: tuple[str, ...] = ()
    ) -> None:
        self.envs = {row: source.make(render) for row in rows}
        self._scores = dict.fromkeys(rows, 0.0)
        self._table, self._info_names = table, info_names
        self._figures = table[list(table.dtype.names or ())[:8]]  # a view of those before the info

    def reset(self, seeds: dict[int, int]) -> None:
        for row in self.envs.keys() & seeds.keys():
            self._start_episode(row, seeds[row])

    def step(self) -> None:
        table, actions, cuts = self._table, self._table["action"].tolist(), self._table["cut"].tolist()
        for row, env in self.envs.items():
            if (action := actions[row]) == IDLE:
                continue
            frame, reward, terminated, truncated, info = env.step(action)
            is_cut = cuts[row] and not (terminated or truncated)
            truncated = truncated or is_cut
            self._scores[row] += info.get("bare_reward", reward)
            figures = (
                action,
                reward,
                self._scores[row],
                info["episode_frames"],
                terminated,
                truncated,
                info["life_lost"],
                is_cut,
            )
            self._figures[row] = figures
            if self._info_names:
                table["info"][row] = [_number(info.get("own", info).get(name)) for name in self._info_names]
            table["final_frame" if terminated or truncated else "frame"][row] = frame
            if terminated or truncated:
                self._start_episode(row, None)

    def save(self) -> dict[int, dict[str, Any]]:
        return {
            row: {"env": env.state_dict(), "score": self._scores[row], "frame": self._table["frame"][row].copy()}
            for row, env in self.envs.items()
        }

    def restore(self, states: list[dict[str, Any]]) -> dict[int, str | None]:
        """For each row, the reason why its episode cannot be continued, or None."""
        for row in self.envs:
            self._scores[row] = states[row]["score"]
            self._table["frame"][row] = states[row]["frame"]
        return {row: env.load_state_dict(states[row]["env"]) for row, env in self.envs.items()}

    def close(self) -> None:
        for env in self.envs.values():
            env.close()

    def _start_episode(self, row: int, seed: int | None) -> None:
        self._table["frame"][row] = self.envs[row].reset(seed=seed)[0]
        self._scores[row] = 0.0


def _number(value: Any) -> float:
    is_number = isinstance(value, int | float | np.generic | np.ndarray) and np.size(value) == 1
    return float(np.asarray(value).item()) if is_number and np.asarray(value).dtype.kind in "buif" else np.nan
