"""Score against CPU time, beside Stable-Baselines3 and SBX (the `bench` extra).

    python scripts/benchmark_learning.py atari --out results/benchmarks/learning.json

Every run has one thread. Train once beforehand, to compile the fast CPU backend. A plot is written beside the JSON.
"""

import importlib
import json
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import ale_py
import gymnasium
import numpy as np
import torch
from matplotlib.figure import Figure
from measuring import Commands, draw_baselines, is_installed, report, start_trainer

from rainbow.agent.learner import best_actions
from rainbow.envs.source import EnvSource
from rainbow.evaluation.baselines import measure_baselines
from rainbow.runs.request import resolve
from rainbow.settings.config import ATARI_ACTION_REPEAT, Config, EnvSettings
from rainbow.settings.games import rom_path


def a_process_for_each_run(at_once):
    """So that none inherits another's memory or settings."""
    return ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


# Atari

SPANS = 20  # points on a curve
ZOO_STEPS, BARE_STEPS = 10_000_000, 20_000


class AtariClock:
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


def compete_on_atari(contender, game, seed, seconds):
    torch.set_num_threads(1)
    bare_before = bare_steps_per_second(game)
    clock = AtariClock(seconds)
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


def draw_games(games, names, path):
    figure = Figure(figsize=(5 * len(games), 4), layout="constrained")
    for (game, results), axes in zip(games.items(), figure.subplots(1, len(games), squeeze=False)[0], strict=True):
        for name in names:
            minutes, scores = np.reshape(results[name]["score_by_minute"], (-1, 2)).T
            axes.plot(minutes, scores, label=name)
        draw_baselines(axes, results["baselines"])
        axes.set(title=game, xlabel="minutes of one core", ylabel="score of training games")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(games) + 1, frameon=False)
    figure.savefig(path, dpi=110)


def measure_atari(options):
    """`fast`, `paper`, and Stable-Baselines3's PPO and DQN.

    Each has its own emulator set-up, and follows its usual schedule until the time is up. Start-up counts. The scores
    are those of whole training games, with no sticky actions.
    """
    contenders = OURS | (PEERS if is_installed("stable_baselines3") else {})
    with a_process_for_each_run(options.jobs) as pool:
        jobs = {
            game: {
                name: pool.submit(compete_on_atari, each, game, options.seed, 60 * options.minutes)
                for name, each in contenders.items()
            }
            | {"baselines": pool.submit(baselines, game, options.baseline_episodes)}
            for game in options.games
        }
        games = {}
        for game, each in jobs.items():  # each game is written as it ends, as the whole takes hours
            games[game] = {name: job.result() for name, job in each.items()}
            report({"minutes": options.minutes, "seed": options.seed, "games": games}, options.out)
            draw_games(games, contenders, options.out.with_suffix(".png"))


# Small tasks

EPISODES, TIMED_STEPS = 20, 8000
FIRST_SECONDS, GROWTH = 3.0, 1.3  # a policy is scored at times that grow by this factor
REFERENCE = "Stable-Baselines3 DQN"

# The settings of RL Baselines3 Zoo (Raffin 2020). A "falling" value goes linearly to 0.
DQN_KEYS = (
    "steps", "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval",
    "train_freq", "gradient_steps", "exploration_fraction", "exploration_final_eps",
)  # fmt: skip
DQN = {
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "LunarLander-v3": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}
PPO_KEYS = (
    "steps", "n_envs", "normalize", "falling", "n_steps", "batch_size", "n_epochs", "gamma", "gae_lambda", "ent_coef",
    "learning_rate",
)  # fmt: skip
PPO = {
    "CartPole-v1": (100_000, 8, False, True, 32, 256, 20, 0.98, 0.8, 0.0, 1e-3),
    "Acrobot-v1": (1_000_000, 16, True, False, 256, 64, 4, 0.99, 0.94, 0.0, 3e-4),
    "MountainCar-v0": (1_000_000, 16, True, False, 16, 64, 4, 0.99, 0.98, 0.0, 3e-4),
    "LunarLander-v3": (1_000_000, 16, False, False, 1024, 64, 4, 0.999, 0.98, 0.01, 3e-4),
}


class TaskClock:
    """Counts this process's CPU seconds, and now and then scores a greedy policy on the same episodes."""

    def __init__(self, env_id, seconds):
        self._envs = gymnasium.make_vec(env_id, EPISODES, vectorization_mode="sync")
        self._seconds, self._next_score_at, self._started = seconds, FIRST_SECONDS, time.process_time()
        self.steps, self.curve = 0, []

    def tick(self, steps, act):
        """Returns whether there is time left."""
        self.steps, elapsed = steps, time.process_time() - self._started
        if self._next_score_at <= elapsed < self._seconds:
            self.score(act)
            self._next_score_at = GROWTH * elapsed
        return elapsed < self._seconds

    def score(self, act):
        paused = time.process_time()
        observations, _ = self._envs.reset(seed=1000)
        scores, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
        while playing.any():
            observations, rewards, terminated, truncated, _ = self._envs.step(act(observations))
            scores += playing * rewards
            playing &= ~(terminated | truncated)
        self.curve.append([round(paused - self._started, 1), round(scores.mean(), 1)])
        self._started += time.process_time() - paused


def start_auto(env_id, resources, **settings):
    return start_trainer(resolve({"env": env_id, "device": "cpu", "threads": 1} | settings).config, resources)


def auto(env_id, seed, share, start_clock):
    @torch.no_grad()
    def act(observations):
        return best_actions(trainer.learner.online, torch.from_numpy(observations[:, None]), None).numpy()

    clock = start_clock()
    with ExitStack() as resources:
        trainer = start_auto(env_id, resources, seed=seed)
        while trainer.step < share * trainer.config.steps and clock.tick(trainer.step, act):
            trainer.play_round()
        clock.steps = trainer.step
        clock.score(act)
    return clock


def dqn(library, env_id, seed, share, start_clock):
    kind, settings = importlib.import_module(library).DQN, dict(zip(DQN_KEYS, DQN[env_id], strict=True))
    steps, clock = settings.pop("steps"), start_clock()
    model = kind("MlpPolicy", env_id, **settings, policy_kwargs={"net_arch": [256, 256]}, seed=seed, device="cpu")
    return learn(model, share * steps, clock)


def ppo(env_id, seed, share, start_clock):
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings, clock = dict(zip(PPO_KEYS, PPO[env_id], strict=True)), start_clock()
    steps, envs = settings.pop("steps"), make_vec_env(env_id, settings.pop("n_envs"), seed)
    if settings.pop("normalize"):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    if settings.pop("falling"):
        rate = settings["learning_rate"]
        settings |= {"learning_rate": lambda left: rate * left, "clip_range": lambda left: 0.2 * left}
    return learn(stable_baselines3.PPO("MlpPolicy", envs, **settings, seed=seed, device="cpu"), share * steps, clock)


def learn(model, steps, clock):
    def act(observations):
        normaliser = model.get_vec_normalize_env()
        return model.predict(
            normaliser.normalize_obs(observations) if normaliser else observations, deterministic=True
        )[0]

    model.learn(int(steps), callback=lambda *_: clock.tick(model.num_timesteps, act))
    clock.score(act)
    return clock


def compete_on_task(contender, env_id, seed, share, seconds):
    torch.set_num_threads(1)
    clock = contender(env_id, seed, share, partial(TaskClock, env_id, seconds))
    return {"steps": clock.steps, "score_by_second": clock.curve}


def steps_per_second(env_id):
    """Of `auto` on each CPU backend. They take turns, just after warm-up."""
    with ExitStack() as resources:
        trainers = [start_auto(env_id, resources, fast_path=each) for each in (True, False)]
        seconds = {trainer.engine.backend.name: 0.0 for trainer in trainers}
        for turn in range(6):
            for trainer in trainers:
                started = time.process_time()
                while trainer.step < trainer.config.learning_starts + turn * TIMED_STEPS // 5:
                    trainer.play_round()
                seconds[trainer.engine.backend.name] += time.process_time() - started if turn else 0
    return {name: round(TIMED_STEPS / each) for name, each in seconds.items()}


def measure_env(pool, contenders, env_id, options):
    def start(name, seconds):
        return pool.submit(compete_on_task, contenders[name], env_id, options.seed, options.share, seconds)

    runs = {REFERENCE: start(REFERENCE, math.inf).result()} if REFERENCE in contenders else {}
    seconds, goal = runs[REFERENCE]["score_by_second"][-1] if runs else (math.inf, math.inf)
    runs |= {name: start(name, min(seconds, options.most_seconds)).result() for name in contenders if name != REFERENCE}
    for run in runs.values():
        run["seconds_to_the_goal"] = next((second for second, score in run["score_by_second"] if score >= goal), None)
    baselines = measure_baselines(EnvSource(EnvSettings(env=env_id)), 0, EPISODES)
    return {"runs": runs, "baselines": baselines, "steps_per_second": pool.submit(steps_per_second, env_id).result()}


def draw_tasks(envs, path):
    figure = Figure(figsize=(3.4 * len(envs), 3.6), layout="constrained")
    for (env_id, results), axes in zip(envs.items(), figure.subplots(1, len(envs), squeeze=False)[0], strict=True):
        for name, run in results["runs"].items():
            axes.plot(*np.transpose(run["score_by_second"]), marker=".", label=name)
        draw_baselines(axes, results["baselines"])
        axes.set(title=env_id, xlabel="seconds of one core", xscale="log")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    figure.supylabel(f"mean of {EPISODES} greedy episodes", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)


def measure_small_tasks(options):
    """`auto`, beside DQN and PPO with settings tuned for each task. Other tasks that --out holds are kept.

    Stable-Baselines3's DQN plays its whole schedule. Each other trainer follows its own, for at most that long. The
    clock starts after the imports, and stops while a policy is scored.
    """
    contenders = {"rainbow, auto": auto}
    if is_installed("stable_baselines3"):
        contenders |= {REFERENCE: partial(dqn, "stable_baselines3"), "Stable-Baselines3 PPO": ppo}
    if is_installed("sbx"):
        contenders["SBX DQN"] = partial(dqn, "sbx")
    with a_process_for_each_run(1) as pool:
        for env_id in options.envs:
            measured = {"seed": options.seed} | measure_env(pool, contenders, env_id, options)
            envs = (json.loads(options.out.read_text())["envs"] if options.out.exists() else {}) | {env_id: measured}
            report({"envs": envs}, options.out)
            draw_tasks(envs, options.out.with_suffix(".png"))


def main():
    commands = Commands(__doc__)
    atari = commands.add("atari", measure_atari, needs_out=True)
    atari.add_argument("--games", nargs="+", default=["pong", "breakout"])
    atari.add_argument("--minutes", type=float, default=20, help="of CPU time, for each run")
    atari.add_argument("--seed", type=int, default=1)
    atari.add_argument("--baseline-episodes", type=int, default=30)
    atari.add_argument("--jobs", type=int, default=1, help="runs at once")
    tasks = commands.add("small-tasks", measure_small_tasks, needs_out=True)
    tasks.add_argument("--envs", nargs="+", choices=DQN, default=list(DQN))
    tasks.add_argument("--seed", type=int, default=1)
    tasks.add_argument("--share", type=float, default=1, help="of each trainer's steps, for a quick trial")
    tasks.add_argument("--most-seconds", type=float, default=math.inf, help="for each trainer but that DQN")
    commands.run()


if __name__ == "__main__":
    main()
