"""One call starts a run, continues it, or finds it finished; and records how it ended."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from rainbow.data.loading import forgetting_logs
from rainbow.envs import meter
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.errors import BadInput, Interrupted, RunFailure
from rainbow.interop.trackers import Tracker, check_installed
from rainbow.runs import advice
from rainbow.runs.checkpoints import Checkpoints
from rainbow.runs.code_checks import check_parts, checked_source, log_fingerprint, part_fingerprint
from rainbow.runs.folder import RunFolder
from rainbow.runs.idle_settings import idle_settings
from rainbow.runs.progress import Progress, duration
from rainbow.runs.records import Record
from rainbow.runs.request import Request
from rainbow.runs.resuming import RunState, run_state
from rainbow.runs.signals import StopRequest, catching_signals
from rainbow.settings.keywords import without_texts
from rainbow.settings.parts import GivenPart, load_parts
from rainbow.training.events import Callbacks

if TYPE_CHECKING:
    from rainbow.evaluation.player import LoadedPolicy


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    steps: int  # the step reached; 0 after a dry run
    evaluation: Record | None  # of `policy`, as in evaluations.jsonl; None if there is none, or not yet
    _parts: dict[str, GivenPart] = field(default_factory=dict, compare=False, repr=False)  # its own torso and head

    @cached_property
    def policy(self) -> "LoadedPolicy":
        """The one that the run folder stands for, on the CPU."""
        from rainbow.evaluation.player import load

        return load(self.run_dir, "cpu", self._parts)

    @property
    def agreement(self) -> Record | None:
        """From a log alone: how often the policy acts as the log's held-out episodes do."""
        return (RunFolder(self.run_dir).read_record() or {}).get("agreement")

    @property
    def history(self) -> list[Record]:
        """The lines of metrics.jsonl."""
        return RunFolder(self.run_dir).read_metrics()

    @property
    def evaluations(self) -> list[Record]:
        """The lines of evaluations.jsonl."""
        return RunFolder(self.run_dir).read_evaluations()


@dataclass(frozen=True)
class OwnCode:
    """What a Python caller gives beside the settings."""

    env: EnvFactory | None = None
    parts: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # by setting
    callbacks: Callbacks = field(default_factory=Callbacks)


def launch(request: Request, own: OwnCode, dry_run: bool, quiet: bool) -> TrainResult:
    config, folder = request.config, RunFolder(request.run_dir)
    step = config.steps
    with catching_signals() as stop, closing(Progress(quiet)) as progress, forgetting_logs():
        state = run_state(config, folder)
        source = checked_source(request, state, "--run-dir")
        if idle := idle_settings(request, source.task):
            raise BadInput("; ".join(idle.values()))
        if state is not RunState.NEW:
            check_parts(folder, own.parts)
            if own.env and not folder.stored_fingerprint("environment"):
                progress.warn(f"{folder.path} does not record what {config.env} made, so it is taken to be this one")
        if folder.has_lost_its_record() and not dry_run:
            progress.warn(f"{folder.record} was damaged or missing, and is rebuilt from the run's other files")
            with folder.locked():
                folder.update_record()
        if request.minutes and state is not RunState.NEW:
            progress.say(advice.length_is_settled(config.steps))
        if state is RunState.FINISHED:
            _revisit(request, dry_run, progress)
        else:
            step = _train(request, source, own, dry_run, progress, stop)
    if dry_run:
        return TrainResult(folder.path, 0, None)
    parts: dict[str, GivenPart] = {setting: own.parts.get(setting, name) for setting, name in config.own_parts.items()}
    return TrainResult(folder.path, step, folder.delivered_evaluation(), parts)


def _revisit(request: Request, dry_run: bool, progress: Progress) -> None:
    """All that can still be done to a finished run."""
    config, folder = request.config, RunFolder(request.run_dir)
    progress.say(f"{folder.path} is already finished, at step {config.steps:,}. A larger --steps extends it.")
    for warning in advice.unused_evaluation_settings(request, folder.path):
        progress.warn(warning)
    if not dry_run and not config.keep_replay and (folder.read_record() or {}).get("has_replay"):
        with folder.locked():
            Checkpoints(folder.resume, bool(config.wrappers)).drop_replay()
            folder.update_record(has_replay=False)
        progress.say("Its replay is dropped.")


def _train(
    request: Request, source: EnvSource, own: OwnCode, dry_run: bool, progress: Progress, stop: StopRequest
) -> int:
    """Returns the step reached."""
    config, folder, started = request.config, RunFolder(request.run_dir), perf_counter()
    check_installed(config)
    chosen = request.chosen | ({"steps"} if request.minutes else set())
    origin: Record = {"moved": sorted(chosen), "parts": part_fingerprint(own.parts)}  # before any part is called
    origin["parts"] |= log_fingerprint(config, source)
    if config.env:
        origin["environment"] = source.spaces.identity
    parts = load_parts(config, own.parts)
    # These load torch, which a finished or refused run should not wait for.
    from rainbow.backends.idle_gpu import warn_of_an_idle_gpu
    from rainbow.training.build import starting_weights
    from rainbow.training.planning.footprint import explaining_a_full_gpu
    from rainbow.training.planning.minutes import fitted_to
    from rainbow.training.planning.plan import make_plan
    from rainbow.training.planning.timing import describe_simulator_steps, describe_time
    from rainbow.training.run import Run

    is_new, time = run_state(config, folder) is RunState.NEW, ""
    done_steps = 0 if is_new else (folder.read_record() or {})["step"]
    with explaining_a_full_gpu():
        if request.minutes and is_new:
            spent = perf_counter() - started
            fitted = fitted_to(request.minutes, config, source, parts, request.leaves_evaluation_open, spent)
            config = replace(config, **fitted)
            time = f"about {duration(60 * request.minutes)}, as --minutes asks"
        plan = make_plan(config, folder, source, parts)
        if is_new and config.init_from:
            starting_weights(plan.config, plan.source.spaces, parts)  # a policy that does not fit is refused here
        if not (time or progress.quiet):
            time = describe_time(plan, done_steps)
    earlier_steps = (folder.read_record() or {}).get("simulator_steps", 0)

    def simulator_steps() -> int:
        return earlier_steps + meter.steps - request.metered_from

    progress.say(plan.describe(time, describe_simulator_steps(plan, done_steps, simulator_steps())))
    for warning in source.spaces.warnings:
        progress.warn(warning)
    warn_of_an_idle_gpu(config.device, progress.warn)
    if not is_new and config.steps > (stored := folder.read_config()).steps:
        progress.say(advice.extension(stored, config))
    if dry_run:
        return 0

    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked(), ExitStack() as resources:
        if run_state(config, folder) is RunState.FINISHED:  # by another process, while this one was planning
            return config.steps
        tracker = Tracker(config, folder, progress.warn)
        with explaining_a_full_gpu(plan.hardware.storage):
            run = Run(plan, progress, stop, own.callbacks, tracker, resources, simulator_steps)
        stop.deferred = True
        status = "failed"
        try:
            with explaining_a_full_gpu(plan.hardware.storage):
                status = run.train(origin)
        except BaseException as error:
            status = "interrupted" if isinstance(error, Interrupted) else "failed"
            cause = None if status == "interrupted" else without_texts(str(error), config.env_kwargs)
            with suppress(OSError):  # on a full disk, even this may fail
                folder.update_record(status=status, error=cause)
            raise _with_outlook(error, run.checkpoints.step) from error.__cause__
        finally:
            tracker.finish(status)
    if own.callbacks.error is not None:
        raise own.callbacks.error
    progress.close()
    if status == "done":
        progress.say(advice.what_next(config, folder))
    else:
        progress.say(f"A callback stopped the run at step {run.step:,}. It is saved, and the same call continues it.")
    return run.step


def _with_outlook(error: BaseException, saved_step: int | None) -> BaseException:
    """A failure's message, with what is left of the run."""
    left = f"the checkpoint at step {saved_step:,} is intact" if saved_step else "there is no checkpoint yet"
    if isinstance(error, OSError):
        return RunFailure(f"cannot write the run: {error}; {left}; mend that and run the same command")
    return type(error)(f"{error}; {left}") if isinstance(error, RunFailure) else error
