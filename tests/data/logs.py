"""Logs of `Steps`, written the slow and obvious way."""

import csv

import numpy as np

from tests.envs.vectors import Steps

ENV = "tests.envs.vectors:Steps-v0"
HEADER = ["episode", "token", "length", "time", "action", "reward", "terminated"]


def logged_rows(episodes=30, seed=0):
    """A cut episode has a row for the state that it ended on."""
    env, generator, rows = Steps(), np.random.default_rng(seed), []
    for episode in range(episodes):
        observation, terminated, truncated = env.reset(seed=1000 * seed + episode)[0], False, False
        while not (terminated or truncated):
            seen, action = observation, int(generator.integers(1, 4))
            observation, reward, terminated, truncated, _ = env.step(action)
            rows.append([episode, *seen.astype(int).tolist(), action, reward, int(terminated)])
        rows += [[episode, *observation.astype(int).tolist(), "", "", 0]] if truncated else []
    return rows


def write_table(path, rows, header=HEADER, above="", encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        file.write(above)
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def as_arrays(rows):
    """As d3rlpy keeps them."""
    table = np.array([[1 if cell == "" else cell for cell in row] for row in rows], np.float32)
    return {
        "observations": table[:, 1:4],
        "actions": table[:, 4:5].astype(int),
        "rewards": table[:, 5:6],
        "terminals": table[:, 6],
        "timeouts": np.array([row[4] == "" for row in rows]),
    }
