"""Blind Cliffwalk (Schaul et al. 2016, appendix B.1) through `ReplayMemory`: prioritized against uniform replay.

    python scripts/cliffwalk.py --out results/cliffwalk

A chain of n states has one right action in each; the wrong one ends the episode, and the last right one pays 1.
The memory holds all 2^n action sequences played out, so one transition in 2^(n+1) − 2 is rewarded.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np

from rainbow.replay import ReplayMemory

EXPONENTS = {"uniform": 0.0, "prioritized": 0.5}
STEP_SIZE = 0.25
CONVERGED_ERROR = 1e-3
MOST_UPDATES = 20_000_000


def right_action(state):
    return state % 2


def filled_memory(states, exponent, generator):
    memory = ReplayMemory(
        capacity=2 ** (states + 1) - 2,
        frame_shape=(1,),
        history=1,
        n_step=1,
        discount=1 - 1 / states,
        priority_exponent=exponent,
        seed=int(generator.integers(2**32)),
    )
    for sequence in generator.permutation(list(itertools.product((0, 1), repeat=states))):
        for state, action in enumerate(sequence):
            is_right, is_last = action == right_action(state), state == states - 1
            memory.add([[state]], [action], [float(is_right and is_last)], [is_last or not is_right], [False])
            if not is_right:
                break
    return memory


def updates_to_converge(states, exponent, seed):
    """Tabular Q-learning, one transition an update, with |TD error| as the loss and no importance weights."""
    generator = np.random.default_rng(seed)
    memory = filled_memory(states, exponent, generator)
    truth = np.zeros((states, 2))
    for state in range(states):
        truth[state, right_action(state)] = (1 - 1 / states) ** (states - 1 - state)
    values = generator.normal(0, 0.1, truth.shape)
    for update in range(1, MOST_UPDATES):
        batch = memory.sample(1, beta=0)
        entry = batch.obs.item(), batch.actions.item()
        error = batch.returns.item() + batch.discounts.item() * max(values[batch.next_obs.item()]) - values[entry]
        values[entry] += STEP_SIZE * error
        if exponent:
            memory.update_priorities(batch.ids, [abs(error)])
        gaps = (values - truth).ravel()
        if gaps @ gaps < CONVERGED_ERROR * gaps.size:
            return update
    raise RuntimeError(f"no convergence with {states} states, exponent {exponent} and seed {seed}")


def plot(rows, path):
    from matplotlib.figure import Figure

    figure = Figure((6, 3.8), layout="constrained")
    axes, sizes = figure.subplots(), [row["transitions"] for row in rows]
    for name, colour in zip(EXPONENTS, ("#555555", "#0072B2"), strict=True):
        updates = np.array([row[name] for row in rows])
        axes.loglog(sizes, np.median(updates, 1), "o-", color=colour, label=name, markersize=4)
        axes.fill_between(sizes, updates.min(1), updates.max(1), color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="transitions in memory", ylabel="updates to converge")
    axes.set_title(f"Blind Cliffwalk: median and range of {updates.shape[1]} seeds")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-states", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    rows = []
    for states in range(2, options.most_states + 1):
        updates = {
            name: [updates_to_converge(states, exponent, seed) for seed in range(options.seeds)]
            for name, exponent in EXPONENTS.items()
        }
        rows.append({"states": states, "transitions": 2 ** (states + 1) - 2} | updates)
        print(
            f"n = {states}:", ", ".join(f"{name} {np.median(each):,.0f}" for name, each in updates.items()), flush=True
        )
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "updates.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    plot(rows, options.out / "cliffwalk.png")


if __name__ == "__main__":
    main()
