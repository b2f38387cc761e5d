"""One call starts a run, continues it, or finds it finished; and records how it ended."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rainbow.agent.policy_file import read_policy_file
from rainbow.envs.identity import difference
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.errors import BadInput, Interrupted, RunFailure
from rainbow.interop.trackers import Tracker, check_installed
from rainbow.runs.folder import RunFolder
from rainbow.runs.progress import Progress
from rainbow.runs.records import Record
from rainbow.runs.request import Request
from rainbow.runs.resuming import RunState, run_state
from rainbow.runs.signals import StopRequest, catching_signals
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.parts import is_code, load_parts, part_flag
from rainbow.training.events import Callbacks
from rainbow.training.schedules import beta_at, epsilon_at, rate_share_at


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    steps: int  # the step reached; 0 after a dry run
    evaluation: Record | None  # of the final network, as in evaluations.jsonl; None if there is none, or not yet


@dataclass(frozen=True)
class OwnCode:
    """What a Python caller gives beside the settings."""

    env: EnvFactory | None = None
    parts: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # by setting
    callbacks: Callbacks = field(default_factory=Callbacks)


def launch(request: Request, own: OwnCode, dry_run: bool, quiet: bool) -> TrainResult:
    config, folder = request.config, RunFolder(request.run_dir)
    step = config.steps
    with catching_signals() as stop, closing(Progress(quiet)) as progress:
        state = run_state(config, folder)
        source = _source(config, folder, own.env, is_new=state is RunState.NEW, progress=progress)
        if folder.has_lost_its_record() and not dry_run:
            progress.warn(f"{folder.record} was damaged or missing, and is rebuilt from the run's other files")
            with folder.locked():
                folder.update_record()
        if state is RunState.FINISHED:
            progress.say(f"{folder.path} is already finished, at step {step:,}. A larger --steps extends it.")
        else:
            step = _train(config, folder, source, own, dry_run, progress, stop)
    if dry_run:
        return TrainResult(folder.path, 0, None)
    return TrainResult(folder.path, step, folder.final_evaluation())


def _source(
    config: Config, folder: RunFolder, factory: EnvFactory | None, is_new: bool, progress: Progress
) -> EnvSource:
    """Refuses an environment that only shares its name with the stored run's."""
    settings = config.only(EnvSettings)
    if is_new or config.game:
        origin = Path(config.init_from)
        is_old = bool(config.init_from) and origin.exists() and read_policy_file(origin).header.first_release
        return EnvSource(settings, factory, first_release=is_old and not config.game)
    stored = (folder.read_record() or {}).get("environment")
    source = EnvSource(settings, factory, folder.reads_as_the_first_release())
    if not stored and factory:
        progress.warn(f"{folder.path} does not record what {config.env} made, so it is taken to be this environment")
    if stored and (fact := difference(stored, source.spaces.identity or {})):
        raise BadInput(f"{folder.path} holds a run on another environment ({fact}); choose another --run-dir")
    return source


def _train(
    config: Config,
    folder: RunFolder,
    source: EnvSource,
    own: OwnCode,
    dry_run: bool,
    progress: Progress,
    stop: StopRequest,
) -> int:
    """Returns the step reached."""
    check_installed(config)
    parts = load_parts(config, own.parts)
    # These load torch, which a finished or refused run should not wait for.
    from rainbow.agent.idle_gpu import warn_of_an_idle_gpu
    from rainbow.training.build import starting_weights
    from rainbow.training.footprint import explaining_a_full_gpu
    from rainbow.training.plan import make_plan
    from rainbow.training.run import Run

    with explaining_a_full_gpu():
        plan = make_plan(config, folder, source, parts)
    is_new = run_state(config, folder) is RunState.NEW
    if is_new and config.init_from:
        starting_weights(plan.config, plan.source.spaces, parts)  # a policy that does not fit is refused here
    progress.say(plan.describe())
    for warning in source.spaces.warnings:
        progress.warn(warning)
    warn_of_an_idle_gpu(config.device, progress.warn)
    if not is_new:
        _explain_extension(folder.read_config(), config, (folder.read_record() or {})["step"], progress)
    if dry_run:
        return 0

    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked(), ExitStack() as resources:
        if run_state(config, folder) is RunState.FINISHED:  # by another process, while this one was planning
            return config.steps
        tracker = Tracker(config, folder, progress.warn)
        with explaining_a_full_gpu(plan.hardware.storage):
            run = Run(plan, progress, stop, own.callbacks, tracker, resources)
        stop.deferred = True
        status = "failed"
        try:
            with explaining_a_full_gpu(plan.hardware.storage):
                status = run.train()
        except BaseException as error:
            status = "interrupted" if isinstance(error, Interrupted) else "failed"
            with suppress(OSError):  # on a full disk, even this may fail
                folder.update_record(status=status, error=None if status == "interrupted" else str(error))
            raise _with_outlook(error, run.checkpoints.step) from error.__cause__
        finally:
            tracker.finish(status)
    if own.callbacks.error is not None:
        raise own.callbacks.error
    progress.close()
    if status == "done":
        _say_what_next(config, folder, progress)
    else:
        progress.say(f"A callback stopped the run at step {run.step:,}. It is saved, and the same call continues it.")
    return run.step


def _say_what_next(config: Config, folder: RunFolder, progress: Progress) -> None:
    torso = f" {part_flag('torso', config.torso)}" if is_code(config.torso) else ""
    code = f" --env {shlex.quote(config.env)}" if is_code(config.env) else ""
    code += f" --wrappers {config.wrappers}" if config.wrappers else ""
    progress.say(f"Done. To play the final network: rainbow evaluate {shlex.quote(str(folder.path))}{code}{torso}")
    if not config.keep_replay:
        progress.say(
            f"The replay was dropped (--keep-replay keeps it), so a larger --steps would first refill it "
            f"for {config.learning_starts:,} steps."
        )


def _explain_extension(stored: Config, config: Config, step: int, progress: Progress) -> None:
    if config.steps > stored.steps:
        progress.say(f"Extending the run from {stored.steps:,} to {config.steps:,} steps, and its schedules with it.")
        if (before := beta_at(stored, step)) != (after := beta_at(config, step)):
            progress.say(f"β goes from {before:.3f} back to {after:.3f}, and reaches {config.beta_end:g} at the end.")
        if config.learning_rate_decay:
            before, after = (rate_share_at(each, step) for each in (stored, config))
            progress.say(f"The step size rises: its decay had left {before:.0%} of it, and now leaves {after:.0%}.")
        if (before := epsilon_at(stored, step)) < (after := epsilon_at(config, step)):
            progress.say(f"ε goes from {before:.3g} back up to {after:.3g}.")


def _with_outlook(error: BaseException, saved_step: int | None) -> BaseException:
    """A failure's message, with what is left of the run."""
    left = f"the checkpoint at step {saved_step:,} is intact" if saved_step else "there is no checkpoint yet"
    if isinstance(error, OSError):
        return RunFailure(f"cannot write the run: {error}; {left}; mend that and run the same command")
    return type(error)(f"{error}; {left}") if isinstance(error, RunFailure) else error
