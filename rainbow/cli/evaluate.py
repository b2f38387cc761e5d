"""Play whole games with a saved policy, and report its scores."""

import argparse
import json
import os
import sys
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbow.config import EnvSettings
from rainbow.errors import BadInput
from rainbow.settings.files import Layer, read_layer
from rainbow.settings.values import flag_name, read_count

if TYPE_CHECKING:
    from rainbow.agent.policy_file import PolicyHeader

_DEFAULT_EPISODES = 10
_SETTINGS = ("env", "seed", "max_episode_frames", "sticky_actions", "eval_epsilon", "eval_noise", "device", "threads")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", type=Path, metavar="RUN_DIR|POLICY_FILE", help="a run folder means its latest policy")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--episodes", metavar="N", help=f"games to play (default: {_DEFAULT_EPISODES}; 1 with --video)")
    length.add_argument("--frames", metavar="N", help="start games until this many frames are played")
    parser.add_argument("--seed", metavar="N", default="0", help="seed of the games (default: 0)")
    parser.add_argument("--max-episode-frames", metavar="N", help="cut games off here (default: as trained)")
    parser.add_argument("--sticky-actions", metavar="P", help="chance of a repeated action (default: as trained)")
    parser.add_argument("--epsilon", dest="eval_epsilon", metavar="P", help="chance of a random action")
    parser.add_argument("--noise", dest="eval_noise", action=argparse.BooleanOptionalAction, help="keep the noise on")
    parser.add_argument("--env", metavar="ID", help="the Gymnasium environment; needed if its id names a module")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument("--threads", metavar="N", help="cores to use (default: up to 4)")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record the games as .webm, .mp4 or .gif")
    parser.add_argument("--distributions", action="store_true", help="draw each action's returns beside the game")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def run(options: argparse.Namespace) -> None:
    from rainbow.agent.policy_file import read_policy_file

    given = read_layer({name: getattr(options, name) for name in _SETTINGS if getattr(options, name) is not None})
    frame_budget = 0 if options.frames is None else read_count("frames", options.frames, least=1)
    episodes = 0 if frame_budget else 1 if options.video else _DEFAULT_EPISODES
    if options.episodes is not None:
        episodes = read_count("episodes", options.episodes, least=1)
    if options.distributions and not options.video:
        raise BadInput("--distributions draws into a video, so it needs --video FILE")
    header = read_policy_file(options.policy).header
    with redirect_stdout(sys.stderr):  # for progress, and whatever an environment prints
        evaluation = {"step": header.step} | _play(options, header, given, episodes, frame_budget)
    print(json.dumps(evaluation) if options.json else _describe(evaluation, options.video))


def _play(options: argparse.Namespace, header: "PolicyHeader", given: Layer, episodes: int, frame_budget: int) -> dict:
    from rainbow.agent.devices import find_device, torch_set_up
    from rainbow.agent.policy import Policy
    from rainbow.envs.source import EnvSource
    from rainbow.training.evaluation import Evaluator, Protocol
    from rainbow.training.plan import default_threads
    from rainbow.training.progress import Progress

    source = EnvSource(_environment(header.env, given))
    spaces = source.spaces
    if (spaces.frame_shape, spaces.action_count) != (header.frame_shape, len(header.action_names)):
        raise BadInput(
            f"the policy takes observations of shape {header.frame_shape} and has {len(header.action_names)} actions; "
            f"{source.settings.task} has {spaces.frame_shape} and {spaces.action_count}"
        )
    epsilon, noise = given.get("eval_epsilon", header.eval_epsilon), given.get("eval_noise", header.eval_noise)
    protocol = Protocol(episodes, frame_budget, epsilon, noise, given["seed"])
    device, threads = find_device(given["device"]), given.get("threads") or default_threads()
    use_workers = threads > 1 and source.settings.game and not options.video and os.name == "posix"
    with ExitStack() as resources:
        resources.enter_context(torch_set_up(device, threads=1))  # the emulators need the cores more
        policy = Policy._load(options.policy, device)
        before_step: Any = lambda pool: None  # noqa: E731
        if options.video:
            from rainbow.training.video import recording

            before_step = resources.enter_context(recording(options.video, source, policy, options.distributions))
        say = Progress(quiet=options.json).say
        evaluator = Evaluator(source, say, threads if use_workers else 0, render=bool(options.video))
        return resources.enter_context(closing(evaluator)).evaluate(policy, protocol, before_step)


def _environment(trained: EnvSettings, given: Layer) -> EnvSettings:
    # Making MODULE:ID imports the module, and a downloaded file must not choose what code runs.
    if ":" in trained.env and "env" not in given:
        raise BadInput(f"this policy's environment, {trained.env!r}, names a module; to import it, pass it as --env")
    settings = replace(trained, **{name: value for name, value in given.items() if name in asdict(trained)})
    settings.check_environment()
    return settings


def _describe(evaluation: dict, video: Path | None) -> str:
    from rainbow.training.progress import summarize

    unused = "episodes" if evaluation["protocol"]["frame_budget"] else "frame_budget"
    protocol = {name: value for name, value in evaluation["protocol"].items() if name != unused}
    lines = [
        f"{evaluation['game']}, after {evaluation['step']:,} steps: {summarize(evaluation)}",
        "scores: " + ", ".join(f"{score:g}" for score in evaluation["scores"]),
        "protocol: " + ", ".join(f"{flag_name(name)} {str(value).lower()}" for name, value in protocol.items()),
    ]
    return "\n".join(lines + ([f"video: {video}"] if video else []))
