"""Evaluating many policies: a run's snapshots, or every run of a study. Results may be stored under a name."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rainbow.agent.policy_file import read_policy_file
from rainbow.archive import write_atomically
from rainbow.envs.process_pool import in_processes
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.evaluation.playing import Asked, other_wrappers, play, play_baselines, run_of
from rainbow.evaluation.protocol import Protocol
from rainbow.runs import machine
from rainbow.runs.baseline_file import beats, store_baselines, stored_baselines
from rainbow.runs.code_checks import check_environment, environment_difference
from rainbow.runs.finding import RunStatus, find_runs
from rainbow.runs.folder import RunFolder, first_reached
from rainbow.runs.progress import Progress
from rainbow.runs.records import Record
from rainbow.runs.scoring import OTHER_TEXTS, score_text
from rainbow.settings.config import EnvSettings
from rainbow.settings.keywords import hidden
from rainbow.settings.values import describe_difference, differing_settings

ALL = "all"
_PROCESS_BYTES = 800_000_000


@dataclass
class _Run:
    name: str
    folder: RunFolder
    env: EnvSettings
    protocol: Protocol
    files: dict[int, Path]  # of the policies that are asked for, by step
    evaluations: dict[int, Record] = field(default_factory=dict)
    baselines: Record | None = None
    marks: Record = field(default_factory=dict)  # for its protocol

    @property
    def recorded(self) -> Record:
        return self.protocol.as_recorded(self.env) | self.marks


def rescore(
    root: Path, asked: Asked, step: int | str | None, save: str | None, baselines: bool, say: Callable[[str], None]
) -> Record:
    """Whatever is stored under `save` already is not played again, and each result is stored as it comes."""
    runs, left_out = _plan(root, asked, step, save)
    sources = _checked_sources(runs, asked, save)
    tasks = [
        (partial(_keep_evaluation, run, save, say), partial(_play, file, run.protocol))
        for run in runs
        for at, file in run.files.items()
        if at not in run.evaluations
    ]
    for group in _lacking_baselines(runs) if baselines else []:
        file = next(iter(group[0].files.values()))
        tasks.append((partial(_keep_baselines, group, save), partial(_play_baselines, file, group[0].protocol)))
    processes = _count_processes(asked, len(tasks), sources)
    if processes > 1:  # or each of them would take a share of the GPU
        asked = replace(asked, settings={"device": "cpu"} | asked.settings)
    say(f"{len(runs)} run(s): {len(tasks)} evaluation(s) to play, in {max(1, processes)} process(es).")
    for index, result in in_processes([partial(work, asked) for _, work in tasks], processes):
        tasks[index][0](result)
    evaluations = [
        {"run": run.name} | with_baselines(run.evaluations[at], run.baselines) for run in runs for at in run.files
    ]
    return {"evaluations": evaluations, "left_out": left_out}


def with_baselines(evaluation: Record, baselines: Record | None) -> Record:
    return evaluation | {"baselines": baselines, "beats_baselines": baselines and beats(evaluation["mean"], baselines)}


def _plan(root: Path, asked: Asked, step: int | str | None, save: str | None) -> tuple[list[_Run], list[str]]:
    """Refuses, before any episode, whatever would be refused later for its protocol."""
    runs, left_out = [], []
    for status in find_runs(root):
        folder, config = RunFolder(status.path), status.config
        name = status.path.name if status.path == root else status.path.relative_to(root).as_posix()
        if config is None or (status.state != "done" and (save or status.path != root)):
            left_out.append(f"{name}: {status.state}")
        elif not folder.policy.exists():
            left_out.append(f"{name}: {folder.policy.name} is missing")
        elif asked.settings.get("env", config.env) != config.env and not config.is_a_log:
            left_out.append(f"{name}: it was trained on {config.task}")
        else:
            env = asked.env(config.only(EnvSettings))
            protocol = asked.protocol(config.eval_epsilon, config.eval_noise)
            run = _Run(name, folder, env, protocol, _files(status, step))
            if differing_settings({"env_kwargs": env.env_kwargs}, {"env_kwargs": config.env_kwargs}):
                run.marks = {OTHER_TEXTS: save} if hidden(env.env_kwargs) != env.env_kwargs else {}
            run.evaluations = _stored(run, save) if save else {}
            if run.evaluations and run.marks:
                raise BadInput(
                    f"{folder.evaluation_log(save)} has no record of its --env-kwargs; choose another --save"
                )
            runs.append(run)
    if not runs:
        raise BadInput(f"no run to evaluate: {len(left_out)} left out, such as {left_out[0]}")
    return runs, left_out


def _checked_sources(runs: list[_Run], asked: Asked, save: str | None) -> list[EnvSource]:
    """No score from an edited environment is stored."""
    sources, warnings = {run.env: EnvSource(run.env, asked.factory) for run in runs}, []
    for run in (each for each in runs if each.env.env):
        source = sources[run.env]
        if save:
            check_environment(run.folder, source, "leave out --save to play it all the same")
        elif mismatch := environment_difference(run.folder, source):
            warnings.append(f"{run.name} was trained on another environment ({mismatch})")
        warnings.append(other_wrappers(run.folder.read_config(), run.env))
    for warning in filter(None, dict.fromkeys(warnings)):
        Progress().warn(warning)
    return list(sources.values())


def _stored(run: _Run, save: str) -> dict[int, Record]:
    log, evaluations = run.folder.evaluation_log(save), run.folder.read_evaluations(save)
    if log.exists() and log.stat().st_size and not evaluations:
        raise BadInput(f"{log} holds no evaluation of ours; move it, or choose another --save")
    for each in evaluations:
        if difference := describe_difference(each["protocol"], run.recorded):
            raise BadInput(f"{log} has another protocol ({difference}); choose another --save")
    return {each["step"]: each for each in evaluations}


def _files(status: RunStatus, step: int | str | None) -> dict[int, Path]:
    folder = RunFolder(status.path)
    last = status.step if status.state == "done" else read_policy_file(folder.policy).header.step
    kept = dict(sorted((folder.snapshot_files() | {last: folder.policy}).items()))
    if step == ALL:
        return kept
    assert status.config
    found = last if step is None else first_reached(kept, int(step), status.config.num_envs)
    if found is None:
        raise not_kept(status.path, int(step or 0), kept)
    return {found: kept[found]}


def not_kept(path: Path, step: int, kept: dict[int, Path]) -> BadInput:
    steps = ", ".join(map(str, sorted(kept))) or "none"
    return BadInput(f"{path} has no policy from step {step}; the steps that it has are: {steps}")


def _lacking_baselines(runs: list[_Run]) -> list[list[_Run]]:
    """Gives each run the baselines that it has stored, and groups the others by what they can share."""
    groups = defaultdict(list)
    for run in runs:
        run.baselines = None if run.marks else stored_baselines(run.folder, run.recorded)
        if run.baselines is None:
            groups[run.env, run.protocol.epsilon].append(run)
    return list(groups.values())


def _count_processes(asked: Asked, tasks: int, sources: list[EnvSource]) -> int:
    has_functions = asked.factory or any(map(callable, asked.parts.values()))  # which may lean on this process
    most = min(machine.available_cores(), machine.available_ram() // _PROCESS_BYTES)
    wanted = min(tasks, asked.settings.get("threads") or (1 if has_functions else most))
    return min(source.copies(wanted) for source in sources)


def _source(file: Path, asked: Asked) -> EnvSource:
    return asked.source(read_policy_file(file).header, run_of(file))


def _play(file: Path, protocol: Protocol, asked: Asked) -> Record:
    return play(file, _source(file, asked), protocol, asked, say=lambda line: None)


def _play_baselines(file: Path, protocol: Protocol, asked: Asked) -> Record:
    return play_baselines(_source(file, asked), protocol, say=lambda line: None)


def _keep_evaluation(run: _Run, save: str | None, say: Callable[[str], None], evaluation: Record) -> None:
    step = evaluation["step"]
    run.evaluations[step] = {"step": step, "frames": step * run.env.frames_per_step} | evaluation
    evaluation["protocol"].update(run.marks)
    if save:
        log = run.folder.evaluation_log(save)
        log.parent.mkdir(exist_ok=True)
        with run.folder.locked():
            lines = _stored(run, save) | {step: run.evaluations[step]}  # another command may have stored some since
            write_atomically(log, "".join(json.dumps(lines[at]) + "\n" for at in sorted(lines)))
    say(f"{run.name}, step {step:,}: {score_text(evaluation['mean'])}")


def _keep_baselines(runs: list[_Run], save: str | None, baselines: Record) -> None:
    for run in runs:
        run.baselines = baselines
        if save:
            store_baselines(run.folder, run.recorded, baselines)
