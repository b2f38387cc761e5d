"""What a run folder already holds, and whether these settings may carry on from it."""

from dataclasses import asdict, replace
from enum import Enum

from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import FIELDS, Config
from rainbow.settings.field import flag_name
from rainbow.settings.files import toml_value
from rainbow.settings.parts import how_to_name, named_code
from rainbow.settings.values import differing_settings, for_owner


class RunState(Enum):
    NEW = "new"
    UNFINISHED = "unfinished"
    FINISHED = "finished"


def run_state(config: Config, folder: RunFolder, folder_flag: str = "--run-dir") -> RunState:
    """Raises `BadInput` if going on would overwrite or change another run."""
    if any(path.exists() and not path.is_dir() for path in (folder.path, *folder.path.parents)):
        raise BadInput(f"{folder.path} cannot be a run folder, as a file is in the way")
    record = folder.read_record()
    if record is None:
        in_the_way = folder.files_in_the_way()
        in_the_way += [folder.snapshots.name] if config.snapshots and folder.snapshot_files() else []
        if in_the_way:
            raise BadInput(f"{folder.path} has {', '.join(in_the_way)} but no run.json; choose another {folder_flag}")
    if record is None or not folder.has_begun():
        return RunState.NEW

    stored, has_checkpoint = folder.read_config(), bool(folder.checkpoints())
    if difference := _describe_difference(stored, config, record["step"]):
        raise BadInput(
            f"{folder.path} holds a run with other settings ({difference}); "
            f"repeat its settings to continue it, or choose another {folder_flag}{_unnamed_code(stored, config)}"
        )
    if record["status"] == "done" and config.steps == record["step"]:
        return RunState.FINISHED
    if record["step"] and not has_checkpoint:
        raise BadInput(
            f"{folder.path} reached step {record['step']:,}, but its checkpoints in resume/ are gone; "
            f"start a new run from its weights with --init-from and another {folder_flag}"
        )
    if config.steps > stored.steps and config.learning_rate_decay == 1:
        raise BadInput(
            f"the step size of {folder.path} falls to 0 at step {stored.scheduled_steps:,}, so more steps would teach "
            f"nothing; start a new run from its weights with --init-from and another {folder_flag}"
        )
    return RunState.UNFINISHED if has_checkpoint else RunState.NEW


def _unnamed_code(stored: Config, config: Config) -> str:
    named = named_code(asdict(config))
    unnamed = {name: value for name, value in named_code(asdict(stored)).items() if name not in named}
    return f"; {how_to_name(unnamed)}" if unnamed else ""


def _describe_difference(stored: Config, config: Config, step: int) -> str:
    """Of the settings that may not change. An extension may be cut back to any length that lies ahead."""
    names = [name for name, field in FIELDS.items() if not field.metadata["resumable"]]
    names += ["steps"] if config.steps < (step if stored.schedule_steps else stored.steps) else []
    if config.schedule_steps == stored.scheduled_steps:  # an extension
        stored = replace(stored, schedule_steps=config.schedule_steps)
    old, new, differing = (
        for_owner(asdict(stored)),
        for_owner(asdict(config)),
        differing_settings(asdict(stored), asdict(config)),
    )
    return "; ".join(
        f"{flag_name(name)} was {toml_value(old[name])}, now {toml_value(new[name])}"
        for name in names
        if name in differing
    )
