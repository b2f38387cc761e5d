"""Evaluating a saved policy, for `rainbow evaluate` and `rainbow.evaluate`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rainbow.agent.policy_file import PolicyHeader, read_policy_file
from rainbow.envs.source import EnvFactory, EnvSource, factory_name
from rainbow.errors import BadInput
from rainbow.layout import Layout
from rainbow.runs import machine
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import Progress
from rainbow.runs.records import Record
from rainbow.settings.config import EnvSettings
from rainbow.settings.files import Layer, read_layer
from rainbow.settings.parts import how_to_name, load_torso
from rainbow.settings.values import read_count

_DEFAULT_EPISODES = 10


def evaluate(
    path: str | os.PathLike,
    *,
    episodes: int | str | None = None,
    frames: int | str | None = None,
    step: int | str | None = None,
    seed: int | str = 0,
    env: str | EnvFactory | None = None,
    env_kwargs: str | Mapping[str, Any] | None = None,
    wrappers: str | Sequence[str] | None = None,
    torso: str | Callable[..., Any] | None = None,
    epsilon: float | None = None,
    noise: bool | None = None,
    sticky_actions: float | None = None,
    max_episode_frames: int | str | None = None,
    device: str = "auto",
    threads: int | None = None,
    video: str | os.PathLike | None = None,
    distributions: bool = False,
    quiet: bool = False,
) -> Record:
    """Play whole games with the policy in a file, or a run folder's. Keywords mirror the flags of `rainbow evaluate`.

    Returns what `--json` prints. `env` and `torso` may also be functions. Raises `BadInput` before any game.
    """
    factory = env if callable(env) else None
    settings = {
        "env": factory_name(factory) if factory else env,
        "env_kwargs": env_kwargs,
        "wrappers": wrappers,
        "seed": seed,
        "eval_epsilon": epsilon,
        "eval_noise": noise,
        "sticky_actions": sticky_actions,
        "max_episode_frames": max_episode_frames,
        "device": device,
        "threads": threads,
    }
    given = read_layer({name: value for name, value in settings.items() if value is not None})
    episode_count, frame_budget = _length(episodes, frames, default=1 if video else _DEFAULT_EPISODES)
    if distributions and not video:
        raise BadInput("--distributions draws into a video, so it needs --video FILE")
    file = Path(path) if step is None else _policy_at(Path(path), read_count("step", step, least=0))
    header = read_policy_file(file).header
    source = _source(header, given, factory)
    for warning in source.spaces.warnings:
        Progress().warn(warning)

    # These load torch, which a refusal should not wait for.
    from rainbow.agent.devices import find_device, torch_set_up
    from rainbow.agent.policy import read_policy
    from rainbow.evaluation.evaluator import Evaluator, Protocol
    from rainbow.evaluation.video import recording

    protocol = Protocol(
        episodes=episode_count,
        frame_budget=frame_budget,
        epsilon=given.get("eval_epsilon", header.eval_epsilon),
        noise=given.get("eval_noise", header.eval_noise),
        seed=given.get("seed", 0),
    )
    cores = given.get("threads") or machine.default_threads()
    workers = cores if cores > 1 and source.settings.game and not video and os.name == "posix" else 0
    torch_device = find_device(given.get("device", "auto"))
    with ExitStack() as resources:
        resources.enter_context(torch_set_up(torch_device, threads=1))  # the emulators need the cores more
        policy = read_policy(file, torch_device, load_torso(torso))
        record = resources.enter_context(recording(Path(video), source, policy, distributions)) if video else None
        evaluator = resources.enter_context(closing(Evaluator(source, Progress(quiet).say, workers, bool(video))))
        return {"step": header.step} | evaluator.evaluate(policy, protocol, record)


def _length(episodes: object, frames: object, default: int) -> tuple[int, int]:
    """A count of games and a budget of frames, of which one is 0."""
    if frames is None:
        return default if episodes is None else read_count("episodes", episodes, least=1), 0
    if episodes is not None:
        raise BadInput("give either episodes or frames, not both")
    return 0, read_count("frames", frames, least=1)


def _policy_at(path: Path, step: int) -> Path:
    files = RunFolder(path).policies() if path.is_dir() else [path]
    by_step = {read_policy_file(file).header.step: file for file in files}
    if step not in by_step:
        kept = ", ".join(map(str, sorted(by_step))) or "none"
        raise BadInput(f"{path} has no policy from step {step}; the steps that it has are: {kept}")
    return by_step[step]


def _source(header: PolicyHeader, given: Layer, factory: EnvFactory | None) -> EnvSource:
    """The environment as trained, but for what is `given`."""
    trained = header.env
    # Making MODULE:ID imports the module, and a downloaded file must not choose what code runs.
    if ":" in trained.env and "env" not in given:
        raise BadInput(f"this policy's environment, {trained.env!r}, names a module; to import it, pass it as --env")
    if trained.wrappers and "wrappers" not in given:
        raise BadInput(f"this policy's environment has wrappers; {how_to_name({'wrappers': trained.wrappers})}")
    settings: EnvSettings = replace(trained, **{name: given[name] for name in asdict(trained) if name in given})
    settings.check_environment()
    source = EnvSource(settings, factory, header.first_release)
    spaces = source.spaces
    trained_on, given_now = (
        _describe(header.layout, len(header.action_names)),
        _describe(spaces.layout, spaces.action_count),
    )
    if trained_on != given_now:
        raise BadInput(f"the policy takes {trained_on}; {settings.task} has {given_now}")
    return source


def _describe(layout: Layout, action_count: int) -> str:
    inputs = [
        f"{each.key or 'observations'} of shape {each.shape} ({each.dtype} {each.kind})" for each in layout.inputs
    ]
    return f"{', '.join(inputs)} and {action_count}{' masked' if layout.mask_size else ''} actions"
