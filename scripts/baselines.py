"""What no learning scores: random play, and each action held for the whole game.

    python scripts/baselines.py pong space_invaders --out results/baselines.json

The games are played as in a default evaluation: no-op starts, whole games, and ε = 0.001.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import numpy as np

from rainbow.envs.atari import AtariEnv
from rainbow.settings.config import Config


def play(env, seed, held_action, epsilon):
    generator = np.random.default_rng(seed)
    env.reset(seed=seed)
    score, ended = 0.0, False
    while not ended:
        action = generator.integers(env.action_space.n) if generator.random() < epsilon else held_action
        _, reward, terminated, truncated, _ = env.step(action)
        score += reward
        ended = terminated or truncated
    return score


def baselines(game, episodes, sticky_actions):
    env = AtariEnv(game, sticky_actions=sticky_actions)

    def mean_score(held_action, epsilon):
        return round(fmean(play(env, seed, held_action, epsilon) for seed in range(episodes)), 1)

    held = {name: mean_score(action, Config.eval_epsilon) for action, name in enumerate(env.action_names)}
    return {"episodes": episodes, "sticky_actions": sticky_actions, "random": mean_score(None, epsilon=1), "held": held}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--sticky-actions", type=float, default=0.0)
    parser.add_argument("--out", type=Path, required=True, help="games that it already holds are kept")
    options = parser.parse_args()
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    for game in options.games:
        results[game] = baselines(game, options.episodes, options.sticky_actions)
        print(game, json.dumps(results[game]), flush=True)
        options.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
