"""What a run folder already holds, and whether these settings may carry on from it."""

from enum import Enum

from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.settings.config import FIELDS, PARTS, Config, flag_name
from rainbow.settings.files import toml_value
from rainbow.settings.parts import how_to_name, is_code


class RunState(Enum):
    NEW = "new"
    UNFINISHED = "unfinished"
    FINISHED = "finished"


def run_state(config: Config, folder: RunFolder) -> RunState:
    """Raises `BadInput` if going on would overwrite or change another run."""
    if any(path.exists() and not path.is_dir() for path in (folder.path, *folder.path.parents)):
        raise BadInput(f"{folder.path} cannot be a run folder, as a file is in the way")
    record = folder.read_record()
    if record is None:
        in_the_way = folder.files_in_the_way()
        in_the_way += [folder.snapshots.name] if config.snapshots and folder.snapshot_files() else []
        if in_the_way:
            raise BadInput(f"{folder.path} has {', '.join(in_the_way)} but no run.json; choose another --run-dir")
        return RunState.NEW
    has_checkpoint = bool(folder.checkpoints())
    if not (record["step"] or has_checkpoint or (folder.config.exists() and folder.last_metrics(2))):
        return RunState.NEW  # it ended before it had anything to lose

    stored = folder.read_config()
    changes = [name for name, field in FIELDS.items() if not field.metadata["resumable"]]
    changes += ["steps"] if config.steps < stored.steps else []
    if difference := _describe_difference(stored, config, changes):
        raise BadInput(
            f"{folder.path} holds a run with other settings ({difference}); "
            f"repeat its settings to continue it, or choose another --run-dir{_unnamed_parts(stored, config)}"
        )
    if record["status"] == "done" and config.steps == record["step"]:
        return RunState.FINISHED
    if record["step"] and not has_checkpoint:
        raise BadInput(
            f"{folder.path} reached step {record['step']:,}, but its checkpoints in resume/ are gone; "
            "start a new run from its weights with --init-from and another --run-dir"
        )
    return RunState.UNFINISHED if has_checkpoint else RunState.NEW


def _unnamed_parts(stored: Config, config: Config) -> str:
    own = {name: getattr(stored, name) for name in PARTS if is_code(getattr(stored, name))}
    unnamed = {name: value for name, value in own.items() if not is_code(getattr(config, name))}
    return f"; {how_to_name(unnamed)}" if unnamed else ""


def _describe_difference(old: Config, new: Config, names: list[str]) -> str:
    return "; ".join(
        f"{flag_name(name)} was {toml_value(getattr(old, name))}, now {toml_value(getattr(new, name))}"
        for name in names
        if getattr(old, name) != getattr(new, name)
    )
