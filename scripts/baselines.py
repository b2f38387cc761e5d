"""What no learning scores: random play, and the best action held for the whole game.

    python scripts/baselines.py pong space_invaders --out results/baselines.json

The games are played as in a default evaluation: no-op starts, whole games, and ε = 0.001.
"""

import argparse
import json
from pathlib import Path

from rainbow.envs.source import EnvSource
from rainbow.evaluation.baselines import measure_baselines
from rainbow.settings.config import Config, EnvSettings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="+")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--sticky-actions", type=float, default=0.0)
    parser.add_argument("--out", type=Path, required=True, help="games that it already holds are kept")
    options = parser.parse_args()
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    for game in options.games:
        source = EnvSource(EnvSettings(game=game, sticky_actions=options.sticky_actions))
        name = f"{game}, sticky" if options.sticky_actions else game
        measured = measure_baselines(source, Config.eval_epsilon, options.episodes)
        results[name] = {"sticky_actions": options.sticky_actions} | measured
        print(name, json.dumps(results[name]), flush=True)
        options.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
