"""Score against CPU time: `fast`, `paper`, and Stable-Baselines3's PPO and DQN (the `bench` extra).

    python scripts/benchmark_learning.py --out results/benchmarks/learning.json

Every run has one thread and its own emulator set-up, and follows its usual schedule until the time is up. Start-up
counts, so train once beforehand to compile the fast CPU backend. The scores are those of whole training games, with no
sticky actions. The plot is written beside the JSON.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import ale_py
import numpy as np
import torch
from matplotlib.figure import Figure
from measuring import is_installed, report, start_trainer

from rainbow.envs.source import EnvSource
from rainbow.evaluation.baselines import measure_baselines
from rainbow.runs.request import resolve
from rainbow.settings.config import ATARI_ACTION_REPEAT, Config, EnvSettings
from rainbow.settings.games import rom_path

SPANS = 20  # points on a curve
ZOO_STEPS, BARE_STEPS = 10_000_000, 20_000


class Clock:
    """Notes when each game ends, in CPU seconds of this process."""

    def __init__(self, seconds):
        self.seconds, self._started = seconds, time.process_time()
        self.steps, self._ends, self._scores = 0, [], []

    @property
    def elapsed(self):
        return time.process_time() - self._started

    def tick(self, steps, scores):
        """Returns whether there is time left."""
        self.steps = steps
        self._ends += [self.elapsed] * len(scores)
        self._scores += scores
        return self.elapsed < self.seconds

    def curve(self):
        """[minute, mean score] for each span of time in which a game ended."""
        spans = np.minimum(np.array(self._ends) * SPANS // self.seconds, SPANS - 1)
        minutes, scores = self.seconds / 60 / SPANS, np.array(self._scores)
        return [[round((span + 1) * minutes, 2), round(scores[spans == span].mean(), 1)] for span in np.unique(spans)]


def ours(preset, game, seed, clock):
    settings = {"preset": preset, "game": game, "seed": seed, "device": "cpu", "threads": 1, "workers": 0}
    settings |= {"num_envs": 1} if preset == "paper" else {}
    config = resolve(settings).config
    with ExitStack() as resources:
        trainer, has_time = start_trainer(config, resources), True
        while has_time and trainer.step < config.steps:
            scores = trainer.play_round()
            has_time = clock.tick(trainer.step, scores)


def stable_baselines(algorithm, game, seed, clock):
    """With the Atari settings of RL Baselines3 Zoo (Raffin 2020)."""
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env_id = game.title().replace("_", "") + "NoFrameskip-v4"
    envs = VecFrameStack(make_atari_env(env_id, n_envs=8 if algorithm == "ppo" else 1, seed=seed), 4)
    if algorithm == "ppo":
        model = PPO(
            "CnnPolicy", envs, n_steps=128, n_epochs=4, batch_size=256, vf_coef=0.5, ent_coef=0.01,
            learning_rate=lambda left: 2.5e-4 * left, clip_range=lambda left: 0.1 * left, seed=seed, device="cpu",
        )  # fmt: skip
    else:
        model = DQN(
            "CnnPolicy", envs, buffer_size=100_000, learning_rate=1e-4, batch_size=32, learning_starts=100_000,
            target_update_interval=1000, train_freq=4, exploration_fraction=0.1, exploration_final_eps=0.01,
            seed=seed, device="cpu",
        )  # fmt: skip

    def on_step(variables, _):
        scores = [info["episode"]["r"] for info in variables["infos"] if "episode" in info]
        return clock.tick(model.num_timesteps, scores)

    model.learn(ZOO_STEPS, callback=on_step)


OURS = {"rainbow, fast": partial(ours, "fast"), "rainbow, paper": partial(ours, "paper")}
PEERS = {
    "Stable-Baselines3 PPO": partial(stable_baselines, "ppo"),
    "Stable-Baselines3 DQN": partial(stable_baselines, "dqn"),
}


def bare_steps_per_second(game):
    """Random play that never looks at the screen."""
    ale = ale_py.ALEInterface()
    ale.loadROM(rom_path(game))
    actions = ale.getMinimalActionSet()
    started = time.process_time()
    for index in np.random.default_rng(0).integers(len(actions), size=BARE_STEPS):
        for _ in range(ATARI_ACTION_REPEAT):
            ale.act(actions[index])
        if ale.game_over():
            ale.reset_game()
    return BARE_STEPS / (time.process_time() - started)


def compete(contender, game, seed, seconds):
    torch.set_num_threads(1)
    bare_before = bare_steps_per_second(game)
    clock = Clock(seconds)
    contender(game, seed, clock)
    rate = clock.steps / clock.elapsed
    bare_rate = (bare_before + bare_steps_per_second(game)) / 2  # a machine's speed wanders
    return {
        "steps": clock.steps,
        "steps_per_second": round(rate),
        "bare_steps_per_second": round(bare_rate),
        "share_of_bare_emulator": round(rate / bare_rate, 2),
        "score_by_minute": clock.curve(),
    }


def baselines(game, episodes):
    return measure_baselines(EnvSource(EnvSettings(game=game)), Config.eval_epsilon, episodes)


def draw(games, names, path):
    figure = Figure(figsize=(5 * len(games), 4), layout="constrained")
    for (game, results), axes in zip(games.items(), figure.subplots(1, len(games), squeeze=False)[0], strict=True):
        for name in names:
            minutes, scores = np.reshape(results[name]["score_by_minute"], (-1, 2)).T
            axes.plot(minutes, scores, label=name)
        axes.axhline(results["baselines"]["random"], color="grey", linestyle=":", label="random play")
        axes.axhline(results["baselines"]["held"], color="grey", linestyle="--", label="best held action")
        axes.set(title=game, xlabel="minutes of one core", ylabel="score of training games")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(games) + 1, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["pong", "breakout"])
    parser.add_argument("--minutes", type=float, default=20, help="of CPU time, for each run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--baseline-episodes", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    contenders = OURS | (PEERS if is_installed("stable_baselines3") else {})
    # A process for each run, so that none inherits another's memory or settings.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        jobs = {
            game: {
                name: pool.submit(compete, each, game, options.seed, 60 * options.minutes)
                for name, each in contenders.items()
            }
            | {"baselines": pool.submit(baselines, game, options.baseline_episodes)}
            for game in options.games
        }
        games = {}
        for game, each in jobs.items():  # each game is written as it ends, as the whole takes hours
            games[game] = {name: job.result() for name, job in each.items()}
            report({"minutes": options.minutes, "seed": options.seed, "games": games}, options.out)
            draw(games, contenders, options.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
