"""From `--data` to a run's transitions. A command asks several times, so the newest log is kept."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import psutil

from rainbow.data.array_logs import read_minari_log, read_npz_log
from rainbow.data.log import Log
from rainbow.data.table_logs import read_table_log
from rainbow.data.transitions import Transitions, spaces_of, to_transitions
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput
from rainbow.settings.config import Config, EnvSettings
from rainbow.settings.names import action_words
from rainbow.settings.values import named_columns

_COPIES_IN_RAM = 3  # as it is read, as frames, and in the replay


def source_of(config: Config, source: EnvSource) -> EnvSource:
    """With the settings of `config`. Without an environment, its spaces are the log's."""
    source = source.with_settings(config.only(EnvSettings))
    if not (config.is_a_log and config.data):
        return source
    return replace(
        source, of_a_log=spaces_of(_log_of(config)[0], source.settings, action_words(config.action_names), config.data)
    )


def load_transitions(config: Config, source: EnvSource) -> Transitions:
    (log, known), spaces = _log_of(config), source.own_spaces
    if (key := (source.settings, spaces.layout, spaces.stored, config.action_names)) not in known:
        known.clear()
        known[key] = to_transitions(log, spaces, source.settings, action_words(config.action_names), config.data)
    return known[key]


def observed_columns(config: Config) -> list[str] | None:
    return _log_of(config)[0].columns


@contextmanager
def forgetting_logs() -> Iterator[None]:
    try:
        yield
    finally:
        _read.cache_clear()


def _log_of(config: Config) -> tuple[Log, dict[tuple, Transitions]]:
    status = Path(config.data).stat() if os.path.isfile(config.data) else None  # noqa: PTH113 (which takes any name)
    return _read(config.data, config.columns, status and (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)
def _read(name: str, columns: str, version: tuple[int, int] | None) -> tuple[Log, dict[tuple, Transitions]]:
    """With room for what is made of it."""
    path, named = Path(name), named_columns(columns)
    if version is None and path.suffix and not path.is_dir():
        raise BadInput(f"the log {name} is missing")
    if version is None and named:
        raise BadInput("--columns is for a table or an .npz, and a Minari dataset needs none")
    if version is None:
        return read_minari_log(name), {}
    if path.suffix.lower() == ".npz":
        return read_npz_log(path, named, psutil.virtual_memory().available // _COPIES_IN_RAM), {}
    return read_table_log(path, named), {}
