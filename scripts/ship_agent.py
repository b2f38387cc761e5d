"""Put a policy in the package as a shipped agent, and score what is shipped on new games.

python scripts/ship_agent.py pong results/runs/pong/fast-full-seed1 --out results/agents.json
"""

import argparse
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium

import rainbow
from rainbow.agent.policy_file import SHIPPED_FOLDER, read_policy_file, slimmed, write_policy_file
from rainbow.envs.source import EnvSource
from rainbow.runs.baseline_file import beats, rules_of, stored_baselines
from rainbow.runs.folder import RunFolder

EPISODES, GYMNASIUM_EPISODES, SEED = 30, 10, 1000  # no run's evaluation has this seed


def ship(name, path, preset, replaced):
    header, weights = read_policy_file(path)
    header = replace(header, preset=preset or header.preset, spaces=EnvSource(header.env).spaces.stored)
    file = SHIPPED_FOLDER / f"{name}.safetensors"
    write_policy_file(file, header, slimmed(weights))
    evaluate = partial(rainbow.evaluate, file, episodes=EPISODES, seed=SEED, device="cpu")
    evaluation = evaluate(baselines=False)
    write_policy_file(file, replace(header, score=evaluation["mean"]), slimmed(weights))
    baselines = known_baselines(evaluation, path, replaced) or evaluate(baselines=True)["baselines"]
    return evaluation | {"baselines": baselines, "beats_baselines": beats(evaluation["mean"], baselines)}


def known_baselines(evaluation, path, replaced):
    """Those of the agent that this one replaces, or of its run. On some games they take many minutes to measure."""
    if replaced and task_of(replaced) == task_of(evaluation):
        return replaced["baselines"]
    return path.is_dir() and stored_baselines(RunFolder(path), evaluation["protocol"])


def task_of(evaluation):
    return evaluation["game"], rules_of(evaluation["protocol"])


def scores_in_gymnasium(policy):
    """Through the player, with Gymnasium's own frame skip and sticky actions."""
    env = gymnasium.make(f"ale_py:ALE/{policy.header.env.game.title().replace('_', '')}-v5")
    player, scores = policy.player(env), []
    for episode in range(GYMNASIUM_EPISODES):
        (observation, info), score, ends = env.reset(seed=SEED + episode), 0.0, [False]
        player.reset()
        while not any(ends):
            observation, reward, *ends, info = env.step(player.act(observation, info))
            score += reward
        scores.append(score)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="in lower case, with _ between words")
    parser.add_argument("policy", type=Path, nargs="?", help="a run folder or a policy file; none: only Gymnasium")
    parser.add_argument("--preset", help="for a file that does not record it")
    parser.add_argument("--out", type=Path, required=True, help="a JSON file of evaluations, by agent")
    options = parser.parse_args()
    earlier = json.loads(options.out.read_text()) if options.out.exists() else {}
    if options.policy:
        evaluation = ship(options.name, options.policy, options.preset, replaced=earlier.get(options.name))
    else:
        evaluation = earlier[options.name]
    if (policy := rainbow.load_policy(SHIPPED_FOLDER / f"{options.name}.safetensors")).header.env.game:
        evaluation["in_gymnasium"] = scores_in_gymnasium(policy)
    options.out.write_text(json.dumps(earlier | {options.name: evaluation}, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
