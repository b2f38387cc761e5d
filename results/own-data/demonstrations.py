"""Writes 20 shortest solutions of MiniGrid's DoorKey-5x5 to doorkey.csv."""

import copy
import csv
from collections import deque

import gymnasium

ACTIONS = (0, 1, 2, 3, 5)  # left, right, forward, pick up, and toggle


def solve(start):
    """By a search in breadth."""
    waiting, seen = deque([(copy.deepcopy(start.unwrapped), [])]), set()
    while True:
        env, path = waiting.popleft()
        for action in ACTIONS:
            after = copy.deepcopy(env)
            if after.step(action)[1] > 0:
                return [*path, action]
            if after.hash() not in seen:
                seen.add(after.hash())
                waiting.append((after, [*path, action]))


def write(path, episodes=20):
    env = gymnasium.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    with open(path, "w", newline="") as file:  # noqa: PTH123
        log = csv.writer(file)
        log.writerow(["episode", "action", "reward", "terminated", "direction", *(f"image_{at}" for at in range(147))])
        for episode in range(episodes):
            seen, _ = env.reset(seed=1000 + episode)
            for action in solve(env):
                before, (seen, reward, terminated, _, _) = seen, env.step(action)
                log.writerow([episode, action, reward, terminated, before["direction"], *before["image"].ravel()])


if __name__ == "__main__":
    write("doorkey.csv")
