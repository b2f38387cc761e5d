"""Evaluating saved policies and hand-written rules, for `rainbow evaluate` and `rainbow.evaluate`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainbow.agent.policy_file import read_policy_file
from rainbow.envs import meter
from rainbow.envs.source import EnvFactory, EnvSource, factory_name
from rainbow.errors import BadInput
from rainbow.evaluation.contestants import Contestant, contestants, find_player
from rainbow.evaluation.playing import Asked, play, play_baselines
from rainbow.evaluation.protocol import Protocol
from rainbow.evaluation.rescoring import ALL, not_kept, rescore, with_baselines
from rainbow.evaluation.rules import Rule, play_rule
from rainbow.evaluation.verdict import judge
from rainbow.runs import machine
from rainbow.runs.folder import RunFolder, evaluation_name
from rainbow.runs.progress import Progress
from rainbow.runs.records import Record
from rainbow.runs.scoring import score_text
from rainbow.settings.files import read_layer
from rainbow.settings.parts import GivenPart
from rainbow.settings.values import read_count

if TYPE_CHECKING:
    from rainbow.evaluation.player import LoadedPolicy

_DEFAULT_EPISODES, _EPISODES_FOR_A_VERDICT = 10, 30


def evaluate(
    path: "str | os.PathLike | LoadedPolicy | Rule",
    *,
    against: "str | os.PathLike | LoadedPolicy | Rule | None" = None,
    episodes: int | str | None = None,
    frames: int | str | None = None,
    step: int | str | None = None,
    save: str | None = None,
    baselines: bool = True,
    seed: int | str = 0,
    env: str | EnvFactory | None = None,
    env_kwargs: str | Mapping[str, Any] | None = None,
    wrappers: str | Sequence[str] | None = None,
    action_names: str | Sequence[str] | None = None,
    torso: GivenPart = None,
    head: GivenPart = None,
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
    """Play whole episodes with a policy file, a run or a folder of runs. Keywords mirror `rainbow evaluate`.

    In place of a path it takes a loaded policy or, with `env`, a function from an observation to an action.
    So does `against`, which plays the same episodes.
    Returns what `--json` prints. `env`, `torso` and `head` may also be functions. Raises `BadInput` before any episode.
    """
    say = Progress(quiet).say
    factory = env if callable(env) else None
    settings = {
        "env": factory_name(factory) if factory else env,
        "env_kwargs": env_kwargs,
        "wrappers": wrappers,
        "action_names": action_names,
        "seed": seed,
        "eval_epsilon": epsilon,
        "eval_noise": noise,
        "sticky_actions": sticky_actions,
        "max_episode_frames": max_episode_frames,
        "device": None if device == "auto" else device,
        "threads": threads,
    }
    given = read_layer({name: value for name, value in settings.items() if value is not None})
    parts = {"torso": torso, "head": head}
    usual_episodes = _EPISODES_FOR_A_VERDICT if against is not None else 1 if video else _DEFAULT_EPISODES
    asked = Asked(given, *_length(episodes, frames, usual_episodes), factory, parts)
    if distributions and not video:
        raise BadInput("--distributions draws into a video, so it needs --video FILE")
    save = None if save is None else evaluation_name(save)
    step = _read_step(step, default=ALL if save else None)
    for_files = {"save": save, "step": step, "torso": torso, "head": head, "device": settings["device"]}
    player, steps_before = find_player(path), meter.steps
    if not isinstance(player, Path):
        if against is None:
            _refuse_idle("a function" if callable(player) else "a loaded policy", **for_files)
        _refuse_idle("a function" if callable(player) else "a loaded policy", save=save, step=step)
        _refuse_idle("a function", **({"video": video, "noise": noise} if callable(player) else {}))
    elif save or step == ALL or _holds_several_runs(player):
        if video or against is not None:
            flag = "--video records" if video else "--against judges"
            raise BadInput(f"{flag} one policy, so it cannot go with --save, --step all or a folder of runs")
        return rescore(player, asked, step, save, baselines, say)
    elif step is not None:
        player = _policy_at(player, int(step))
    if against is not None and (frames is not None or video):
        raise BadInput("--against plays a number of --episodes, so it cannot go with --frames or --video")

    ours, *rivals = contestants([player] if against is None else [player, find_player(against)], asked)
    cores = given.get("threads") or machine.default_threads()
    processes = cores if ours.source.settings.game and not video and os.name == "posix" else 1
    evaluation = _play(ours, processes, say, Path(video) if video else None, distributions)
    for rival in rivals:
        evaluation["against"] = judge(ours.name, evaluation["scores"], rival.name, _play(rival, processes, say))
    evaluation = _beside_baselines(evaluation, ours.source, ours.protocol, say, processes if baselines else 0)
    return evaluation | ({"simulator_steps": meter.steps - steps_before} if ours.source.settings.env else {})


def _play(
    who: Contestant, processes: int, say: Callable[[str], None], video: Path | None = None, distributions: bool = False
) -> Record:
    if callable(who.player):
        return play_rule(who.player, who.source, who.protocol)
    emulators = who.asked.settings.get("threads") or machine.available_cores()  # there is one for each episode at most
    return play(
        who.player, who.source, who.protocol, who.asked, say, emulators if processes > 1 else 0, video, distributions
    )


def _beside_baselines(
    evaluation: Record, source: EnvSource, protocol: Protocol, say: Callable[[str], None], processes: int
) -> Record:
    """With no `processes`, they are left out."""

    def say_with_score(line: str) -> None:  # the baselines can take far longer than the policy
        say(f"the policy's mean is {score_text(evaluation['mean'])}; {line}")

    trivial = play_baselines(source, protocol, say_with_score, processes) if processes else None
    return with_baselines(evaluation, trivial)


def _refuse_idle(what: str, **keywords: object) -> None:
    if given := [name for name, value in keywords.items() if value is not None]:
        raise BadInput(f"{given[0]} cannot act on {what}; leave it out")


def _holds_several_runs(path: Path) -> bool:
    folder = RunFolder(path)
    return any(path.glob("*/")) and not folder.holds_run() and not folder.policy.exists()


def _length(episodes: object, frames: object, default: int) -> tuple[int, int]:
    """A count of episodes and a budget of frames, of which one is 0."""
    if frames is None:
        return default if episodes is None else read_count("episodes", episodes, least=1), 0
    if episodes is not None:
        raise BadInput("give either episodes or frames, not both")
    return 0, read_count("frames", frames, least=1)


def _read_step(step: object, default: str | None) -> int | str | None:
    if step is None:
        return default
    return ALL if str(step).strip().lower() == ALL else read_count("step", step, least=0)


def _policy_at(path: Path, step: int) -> Path:
    files = RunFolder(path).policies() if path.is_dir() else [path]
    by_step = RunFolder(path).snapshot_files() | {read_policy_file(file).header.step: file for file in files}
    if step not in by_step:
        raise not_kept(path, step, by_step)
    return by_step[step]
