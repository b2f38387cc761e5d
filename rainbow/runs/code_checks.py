"""Whether the code at hand is what a run was made with. Every command that adds to a run asks here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rainbow.agent.policy_file import find_policy, read_policy_file
from rainbow.data.loading import load_transitions, source_of
from rainbow.envs.identity import beneath_wrappers
from rainbow.envs.source import EnvSource
from rainbow.envs.spaces import Spaces
from rainbow.errors import BadInput
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import Request
from rainbow.runs.resuming import RunState
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.fingerprint import Fingerprint, difference, function_fingerprint
from rainbow.settings.keywords import without_secrets

Functions = Mapping[str, Callable[..., Any]]  # a user's parts, by setting


def checked_source(request: Request, state: RunState, folder_flag: str) -> EnvSource:
    """The environments to train on."""
    config, folder = request.config, RunFolder(request.run_dir)
    source = source_of(config, request.source)
    if config.game:
        return source
    if state is RunState.NEW and config.init_from and find_policy(Path(config.init_from)).exists():
        source = source.as_read_by(read_policy_file(Path(config.init_from)).header)
    if state is not RunState.NEW:
        source = source.as_read_by(folder.header())
        check_environment(folder, source, f"choose another {folder_flag}")
    # A stored run with one copy can go on, as it is evaluated only at the end from now on.
    if source.spaces.shares_state and (state is RunState.NEW or (state is RunState.UNFINISHED and config.num_envs > 1)):
        raise BadInput(
            f"copies of {config.env} share one simulator or other state: an episode changes when a second copy plays, "
            "as in evaluation; give each copy its own, or raise an error on making one while another is open"
        )
    _check_copies(config, source.spaces)
    stored = folder.stored_fingerprint("parts") if state is not RunState.NEW else {}
    if difference(stored, log_fingerprint(config, source)):
        raise BadInput(
            f"{config.data} is not the log that {folder.path} began with, or is read otherwise; "
            f"give that one, or choose another {folder_flag}"
        )
    return source


def _check_copies(config: Config, spaces: Spaces) -> None:
    if config.vector and spaces.vector_copies is None and not spaces.has_vector_form:
        raise BadInput(f"{config.env} has no vector form with these settings; leave out --vector")
    if config.vector and spaces.vector_copies and config.num_envs != spaces.vector_copies:
        raise BadInput(
            f"{config.env} has {spaces.vector_copies} copies, and num-envs is {config.num_envs}; "
            "leave that out, or let the factory take num_envs"
        )


def log_fingerprint(config: Config, source: EnvSource) -> Fingerprint:
    """It stands among those of the parts. Whatever is wrong with the log is found here."""
    return {"log": f"checksum {load_transitions(config, source).checksum}"} if config.data else {}


def environment_difference(folder: RunFolder, source: EnvSource) -> str:
    """How the environment differs from the run's, beyond what its settings ask for. Empty if it does not."""
    stored = folder.stored_fingerprint("environment")
    if not stored:
        return ""
    trained = folder.read_config().only(EnvSettings)
    if _task(trained) != _task(source.settings):
        return ""  # another was asked for
    trained = replace(trained, env_kwargs=source.settings.env_kwargs)  # whose key may be newer
    if trained.wrappers != source.settings.wrappers:  # the run's own were not named, so they are not imported
        stored, trained = beneath_wrappers(stored), replace(trained, wrappers=source.settings.wrappers)
    return difference(stored, source.with_settings(trained).as_read_by(folder.header()).spaces.identity or {})


def _task(settings: EnvSettings) -> tuple[str, str]:
    return settings.env, without_secrets(settings.env_kwargs)


def check_environment(folder: RunFolder, source: EnvSource, remedy: str) -> None:
    if mismatch := environment_difference(folder, source):
        name = mismatch.partition(":")[0]
        harmless = f", or, if that changes nothing, delete {name} from {folder.record.name}" if "." in name else ""
        raise BadInput(f"{folder.path} holds a run on another environment ({mismatch}); {remedy}{harmless}")


def part_fingerprint(functions: Functions) -> Fingerprint:
    return {name: entry for each in functions.items() for name, entry in function_fingerprint(*each).items()}


def check_parts(folder: RunFolder, functions: Functions) -> None:
    if mismatch := difference(folder.stored_fingerprint("parts"), part_fingerprint(functions)):
        raise BadInput(
            f"{folder.path} holds a run with another function of the same name ({mismatch}); "
            "give each its own label or run_dir"
        )
