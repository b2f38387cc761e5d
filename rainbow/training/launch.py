"""One call starts a run, continues it, or finds it finished; and records how it ended."""

import shlex
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rainbow.config import Config, EnvSettings
from rainbow.envs.source import EnvFactory, EnvSource
from rainbow.errors import Interrupted, RunFailure
from rainbow.training.history import Standing, standing
from rainbow.training.progress import Progress
from rainbow.training.run_folder import Record, RunFolder
from rainbow.training.signals import StopRequest, catching_signals


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    steps: int  # 0 after a dry run
    evaluation: Record | None  # of the final network, as in evaluations.jsonl; None if evaluation is off


def launch(config: Config, run_dir: Path, factory: EnvFactory | None, dry_run: bool, quiet: bool) -> TrainResult:
    folder = RunFolder(run_dir)
    with catching_signals() as stop, closing(Progress(quiet)) as progress:
        if standing(config, folder) is Standing.FINISHED:
            progress.say(f"{run_dir} is already finished, at step {config.steps:,}. A larger --steps extends it.")
        else:
            _train(config, folder, EnvSource(config.part(EnvSettings), factory), dry_run, progress, stop)
    if dry_run:
        return TrainResult(run_dir, 0, None)
    return TrainResult(run_dir, config.steps, folder.final_evaluation())


def _train(
    config: Config, folder: RunFolder, source: EnvSource, dry_run: bool, progress: Progress, stop: StopRequest
) -> None:
    # These load torch, which a finished or refused run should not wait for.
    from rainbow.training.plan import make_plan
    from rainbow.training.run import Run, starting_weights

    plan = make_plan(config, folder, source)
    is_new = standing(config, folder) is Standing.NEW
    if is_new and config.init_from:
        starting_weights(plan)  # a policy that does not fit is refused before anything is written
    progress.say(plan.describe())
    if not is_new:
        _explain_extension(folder.read_config(), config, (folder.read_record() or {})["step"], progress)
    if dry_run:
        return

    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked(), ExitStack() as resources:
        if standing(config, folder) is Standing.FINISHED:  # by another process, while this one was planning
            return
        run = Run(plan, progress, stop, resources)
        stop.deferred = True
        try:
            run.finish()
        except BaseException as error:
            with suppress(OSError):  # on a full disk, even this may fail
                status = "interrupted" if isinstance(error, Interrupted) else "failed"
                folder.update_record(status=status, error=None if status == "interrupted" else str(error))
            raise _with_outlook(error, run.checkpoints.step) from error.__cause__
    progress.close()
    progress.say(f"Done. To play the final network: rainbow evaluate {shlex.quote(str(folder.path))}")
    if not config.keep_replay:
        progress.say(
            f"The replay was dropped (--keep-replay keeps it), so a larger --steps would first refill it "
            f"for {config.learning_starts:,} steps."
        )


def _explain_extension(stored: Config, config: Config, step: int, progress: Progress) -> None:
    from rainbow.training.trainer import beta_at

    if config.steps > stored.steps:
        progress.say(
            f"Extending the run from {stored.steps:,} to {config.steps:,} steps. β follows the longer schedule: "
            f"it goes from {beta_at(stored, step):.3f} back to {beta_at(config, step):.3f}, and reaches 1 at the end."
        )


def _with_outlook(error: BaseException, saved_step: int | None) -> BaseException:
    """A failure's message, with what is left of the run."""
    left = f"the checkpoint at step {saved_step:,} is intact" if saved_step else "there is no checkpoint yet"
    if isinstance(error, OSError):
        return RunFailure(f"cannot write the run: {error}; {left}; mend that and run the same command")
    return type(error)(f"{error}; {left}") if isinstance(error, RunFailure) else error
