"""Evidence of learning, where a score alone does not give it.

python scripts/evidence.py baselines pong space_invaders --out results/baselines.json
"""

import itertools
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measuring import Commands, draw_baselines

import rainbow
from rainbow.envs.atari import AtariEnv
from rainbow.envs.source import EnvSource
from rainbow.evaluation.baselines import measure_baselines
from rainbow.replay import ReplayMemory
from rainbow.runs.finding import find_runs
from rainbow.runs.folder import RunFolder
from rainbow.runs.records import read_lines
from rainbow.settings.config import Config, EnvSettings


def baselines(options):
    """What no learning scores: random play, and the best action held for the whole game.

    The games are played as in a default evaluation. Those that --out already holds are kept.
    """
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    for game in options.games:
        source = EnvSource(EnvSettings(game=game, sticky_actions=options.sticky_actions))
        name = f"{game}, sticky" if options.sticky_actions else game
        measured = measure_baselines(source, Config.eval_epsilon, options.episodes)
        results[name] = {"sticky_actions": options.sticky_actions} | measured
        print(name, json.dumps(results[name]), flush=True)
        options.out.write_text(json.dumps(results, indent=2) + "\n")


# The baselines of Dopamine (Castro et al. 2018), TensorFlow Rainbow. For each of the first three million frames: the
# mean training score of 5 seeds, the lowest seed's and the highest's.
DOPAMINE = {
    "pong": [(-20.4, -20.5, -20.3), (-20.6, -20.7, -20.3), (-18.7, -19.8, -17.7)],
    "space_invaders": [(181.7, 173.1, 191.0), (234.2, 223.0, 242.1), (327.7, 305.6, 353.7)],
}


def training_scores(metrics, span_frames):
    """The mean score of the games that ended in each span of frames. The last span may be short."""
    games = np.diff([line["games"] for line in metrics], prepend=0)
    totals = games * [line.get("score", 0) for line in metrics]
    spans = [(line["frames"] - 1) // span_frames for line in metrics]
    with np.errstate(invalid="ignore"):  # no game may have ended in a span
        return np.bincount(spans, totals) / np.bincount(spans, games)


def draw_early(axes, game, metrics, evaluations, baselines):
    scores = training_scores(metrics, 100_000)
    axes.plot((np.arange(len(scores)) + 0.5) / 10, scores, color="C0", alpha=0.5, label="paper: training games")
    frames = [line["frames"] / 1e6 for line in evaluations]
    errors = [line["std"] / len(line["scores"]) ** 0.5 for line in evaluations]
    means = [line["mean"] for line in evaluations]
    axes.errorbar(frames, means, errors, fmt="o-", color="C0", label="paper: evaluation ± standard error")
    means, lowest, highest = np.transpose(DOPAMINE[game])
    edges = np.arange(len(means) + 1)
    axes.stairs(means, edges, baseline=None, color="C1", label="Dopamine's Rainbow: training games, range of 5 seeds")
    axes.stairs(highest, edges, baseline=lowest, color="C1", alpha=0.2, fill=True)
    draw_baselines(axes, baselines)
    axes.set(title=game, xlabel="million frames", ylabel="score")


def early_curves(options):
    """Draw the first frames of `paper` runs beside Dopamine's Rainbow and the baselines, into the folder --out."""
    baselines, runs = json.loads(options.baselines.read_text()), find_runs(options.folder)
    figure, summary = Figure(figsize=(5 * len(runs), 4.5), layout="constrained"), {}
    for run, axes in zip(runs, figure.subplots(1, len(runs), squeeze=False)[0], strict=True):
        game, folder = run.config.game, RunFolder(run.path)
        metrics, evaluations = read_lines(folder.metrics), read_lines(folder.evaluations)
        draw_early(axes, game, metrics, evaluations, baselines[game])
        summary[game] = {
            "training_score_by_million_frames": training_scores(metrics, 1_000_000).round(1).tolist(),
            "evaluation_by_step": {line["step"]: round(line["mean"], 1) for line in evaluations},
        }
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(runs), frameon=False)
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "curves.png", dpi=110)
    (options.out / "curves.json").write_text(json.dumps(summary, indent=2) + "\n")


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


def value_fit(options):
    """Whether a network has learnt values, where its score does not show it yet.

    It plays whole games, and compares each Q(s, a) with the discounted, clipped return that followed. A lost life ends
    no return here, so use it on games without lives, or on runs made with --no-life-loss-terminal.
    """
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


# Blind Cliffwalk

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


def draw_cliffwalk(rows, path):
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


def cliffwalk(options):
    """Prioritized against uniform replay on Blind Cliffwalk (Schaul et al. 2016, appendix B.1), into the folder --out.

    A chain of n states has one right action in each; the wrong one ends the episode, and the last right one pays 1.
    The replay holds all 2^n action sequences played out, so one transition in 2^(n+1) − 2 is rewarded.
    """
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
    draw_cliffwalk(rows, options.out / "cliffwalk.png")


def main():
    commands = Commands(__doc__)
    trivial = commands.add("baselines", baselines, needs_out=True)
    trivial.add_argument("games", nargs="+")
    trivial.add_argument("--episodes", type=int, default=30)
    trivial.add_argument("--sticky-actions", type=float, default=0.0)
    early = commands.add("early-curves", early_curves, needs_out=True)
    early.add_argument("folder", type=Path, help="with one run of each game")
    early.add_argument("--baselines", type=Path, required=True)
    fit = commands.add("value-fit", value_fit, needs_out=True)
    fit.add_argument("policy", type=Path)
    fit.add_argument("--game", required=True)
    fit.add_argument("--episodes", type=int, default=5)
    fit.add_argument("--epsilon", type=float, default=0.05, help="so that the games differ")
    walk = commands.add("cliffwalk", cliffwalk, needs_out=True)
    walk.add_argument("--most-states", type=int, default=12)
    walk.add_argument("--seeds", type=int, default=10)
    commands.run()


if __name__ == "__main__":
    main()
