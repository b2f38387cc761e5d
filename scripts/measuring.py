"""What the benchmark scripts share."""

import argparse
import json
import platform
import re
import statistics
import sys
import time
from collections import Counter
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rainbow.envs.atari import AtariEnv
from rainbow.envs.source import EnvSource
from rainbow.runs import machine
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import EnvSettings
from rainbow.settings.parts import load_parts
from rainbow.training.build import build_trainer
from rainbow.training.planning.plan import make_plan


class Commands:
    """A script's subcommands. Each is a function of the parsed options, and its docstring is its help."""

    def __init__(self, description):
        self._parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        self._commands = self._parser.add_subparsers(required=True)

    def add(self, name, work, needs_out=False):
        """Returns the subcommand's parser, which has --out."""
        parser = self._commands.add_parser(name, help=work.__doc__.splitlines()[0], description=work.__doc__)
        parser.add_argument("--out", type=Path, required=needs_out)
        parser.set_defaults(work=work)
        return parser

    def run(self):
        options = self._parser.parse_args()
        options.work(options)


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": machine.available_cores(),
        "python": platform.python_version(),
    } | {name: metadata.version(name) for name in ("torch", "numba", "ale-py")}


def report(results, out):
    text = json.dumps({"hardware": hardware()} | results, indent=2)
    print(text)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text + "\n")


def is_installed(peer):
    """Whether this library of the `bench` extra can be measured. Says so if not."""
    if not (found := find_spec(peer) is not None):
        print(f"{peer} is left out; pip install '.[bench]' adds it", file=sys.stderr)
    return found


def random_play(game, steps):
    """Each frame, and whether the game ended on the step taken from it."""
    env = AtariEnv(game)
    frame, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps):
        next_frame, _, terminated, truncated, _ = env.step(action)
        yield frame, terminated or truncated
        frame = env.reset()[0] if terminated or truncated else next_frame


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def start_trainer(config, resources):
    """The trainer that `rainbow train` would use. Nothing is written."""
    plan = make_plan(config, RunFolder(Path("unused")), EnvSource(config.only(EnvSettings)), load_parts(config))
    return build_trainer(plan.config, plan.source, plan.parts, plan.hardware, resources)


def time_calls(owner, method, spent, stage):
    """From now on, add the seconds of each call to `spent[stage]`."""
    untimed = getattr(owner, method)

    def timed(*arguments, **keywords):
        started = time.perf_counter()
        result = untimed(*arguments, **keywords)
        spent[stage] += time.perf_counter() - started
        return result

    setattr(owner, method, timed)


def rounds_per_second(trainer, seconds):
    rounds, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        trainer.play_round()
        rounds += 1
    return rounds / (time.perf_counter() - started)


def round_by_stage(trainer, seconds):
    """The host's microseconds in each stage of a round, its waits for the device and the emulators included."""
    spent = Counter()
    for owner, method, stage in (
        (trainer.engine, "act", "waiting for the actions"),
        (trainer.engine, "learn", "priorities and sampling"),
        (trainer.envs, "send", "emulators"),
        (trainer.envs, "collect", "emulators"),
        (trainer.engine, "add", "starting the device's work, and storing"),
    ):
        time_calls(owner, method, spent, stage)
    started = time.perf_counter()
    rate = rounds_per_second(trainer, seconds)
    elapsed = time.perf_counter() - started
    spent["the rest"] = elapsed - spent.total()
    return {stage: round(1e6 * each / elapsed / rate) for stage, each in spent.items()}


def draw_baselines(axes, baselines):
    axes.axhline(baselines["random"], color="grey", linestyle=":", label="random play")
    axes.axhline(baselines["held"], color="grey", linestyle="--", label="best held action")
