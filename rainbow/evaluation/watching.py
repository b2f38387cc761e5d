"""`rainbow play`: an agent's episodes, one after another, in a window or into a video."""

import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

import torch

from rainbow.agent.policy import Policy, read_policy
from rainbow.agent.policy_file import find_policy, read_policy_file
from rainbow.agent.weights import copy_arrays
from rainbow.backends.devices import torch_set_up
from rainbow.envs.stacks import StackedPool
from rainbow.evaluation.dashboard import Dashboard
from rainbow.evaluation.evaluator import Evaluator
from rainbow.evaluation.playing import Asked, run_of, warned_source
from rainbow.evaluation.video import frame_rate, recording
from rainbow.evaluation.window import Closed, Window
from rainbow.runs.folder import RunFolder
from rainbow.runs.scoring import score_text
from rainbow.settings.parts import load_given_parts

_SECONDS_BETWEEN_LOOKS = 0.5


def watch(path: Path, asked: Asked, video: Path | None, say: Callable[[str], None]) -> None:
    """With `asked.episodes` at 0, this goes on until the window is closed."""
    file, device = _first_policy(path, say), torch.device("cpu")
    with ExitStack() as resources, suppress(Closed):
        resources.enter_context(torch_set_up(device, threads=1))
        follower = _Follower(file)  # before the file is read, so that no later version is missed
        policy = read_policy(file, device, load_given_parts(asked.parts))
        header = policy.header
        source = warned_source(asked, header, run_of(path))
        if video:
            before_step = resources.enter_context(recording(video, source, policy, distributions=True))
        else:
            window = resources.enter_context(closing(Window(f"rainbow: {source.settings.task}")))
            seconds, dashboard = 1 / frame_rate(source), Dashboard(policy)

            def before_step(pool: StackedPool, /) -> None:
                follower.update(policy)
                dashboard.observe(pool)
                window.show(dashboard.draw, seconds)

        evaluator = resources.enter_context(closing(Evaluator(source, lambda line: None, render=True)))
        protocol = asked.protocol(header.eval_epsilon, header.eval_noise)
        for number in range(asked.episodes) if asked.episodes else itertools.count():
            one = replace(protocol, episodes=1, seed=protocol.seed + number)
            score = score_text(evaluator.evaluate(policy, one, before_step)["mean"])
            say(f"episode {number + 1}: score {score}, after {policy.header.step:,} steps of training")


def _first_policy(path: Path, say: Callable[[str], None]) -> Path:
    file, run = find_policy(path), RunFolder(path)
    if path.is_dir() and not file.exists() and run.is_locked():
        say(f"Waiting for the first policy of {path}.")
        while not file.exists() and run.is_locked():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    return file


class _Follower:
    """Keeps a policy as new as its file, which a run in progress replaces."""

    def __init__(self, file: Path) -> None:
        self._file, self._written_at = file, _written_at(file)

    def update(self, policy: Policy) -> None:
        if (written_at := _written_at(self._file)) not in (None, self._written_at):
            self._written_at = written_at
            policy.header, weights = read_policy_file(self._file)
            copy_arrays(weights, policy.network.state_dict(), f"{self._file} now holds another network")


def _written_at(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None
