"""Whether a network has learnt values, where its score does not show it yet.

    python scripts/value_fit.py RUN/policy.safetensors --game pong --out value_fit.json

It plays whole games, and compares each Q(s, a) with the discounted, clipped return that followed. A lost life ends no
return here, so use it on games without lives, or on runs made with --no-life-loss-terminal.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import rainbow
from rainbow.envs.atari import AtariEnv
from rainbow.settings.config import Config


def play(policy, env, seed, epsilon):
    """The value and the reward of each step."""
    generator, steps, ended = np.random.default_rng(seed), [], False
    stack = np.zeros(policy.network.input_shape, np.uint8)
    frame, _ = env.reset(seed=seed)
    while not ended:
        stack = np.concatenate([stack[1:], frame[None]])
        values = policy.q_values(stack[None])[0]
        action = generator.integers(len(values)) if generator.random() < epsilon else values.argmax()
        frame, reward, terminated, truncated, _ = env.step(action)
        steps.append((values[action], reward))
        ended = terminated or truncated
    return np.transpose(steps)


def discounted_returns(rewards, discount):
    returns = np.clip(rewards, -1, 1)
    for step in reversed(range(len(returns) - 1)):
        returns[step] += discount * returns[step + 1]
    return returns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("--game", required=True)
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--epsilon", type=float, default=0.05, help="so that the games differ")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    policy, env = rainbow.load_policy(options.policy), AtariEnv(options.game)
    games = [play(policy, env, seed, options.epsilon) for seed in range(options.episodes)]
    values = np.concatenate([values for values, _ in games])
    returns = np.concatenate([discounted_returns(rewards, Config.discount) for _, rewards in games])
    results = {
        "episodes": options.episodes,
        "epsilon": options.epsilon,
        "mean_value": values.mean().round(2),
        "mean_return": returns.mean().round(2),
        "correlation": np.corrcoef(values, returns)[0, 1].round(2),
    }
    options.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
