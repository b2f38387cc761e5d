"""A log in arrays: an .npz with d3rlpy's, or a Minari dataset."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rainbow.data.log import MOST_ROWS, Log
from rainbow.data.tables import listed
from rainbow.envs.previous import NO_ACTION
from rainbow.envs.vector import take
from rainbow.errors import BadInput
from rainbow.settings.names import name_key

_ARRAYS = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
}


def read_npz_log(path: Path, named: dict[str, list[str]], most_bytes: int) -> Log:
    try:
        with np.load(path) as file:
            if (size := sum(each.file_size for each in file.zip.infolist())) > most_bytes:
                raise BadInput(f"{path} holds {size / 1e9:,.1f} GB, and there is RAM for {most_bytes / 1e9:,.1f}")
            keys = {name_key(key): key for key in file}
            wanted = {name: name_key(named.get(name, [usual])[0]) for name, usual in _ARRAYS.items()}
            if lacking := [
                key for name, key in wanted.items() if key not in keys and (name in named or name != "truncated")
            ]:
                raise BadInput(f"{path} has no array called {lacking[0]}; its arrays are {listed(list(file))}")
            arrays = {name: file[keys[key]] for name, key in wanted.items() if key in keys}
    except BadInput:
        raise
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"cannot read {path} as an .npz of plain arrays: {error}") from None

    rows = len(np.atleast_1d(arrays["observation"]))
    for name, array in arrays.items():
        is_one_a_row = name in ("observation", "action") or array.size == rows
        if array.shape[:1] != (rows,) or not is_one_a_row or array.dtype.kind not in "buif" + "U" * (name == "action"):
            raise BadInput(
                f"{path}: {wanted[name]} must hold numbers for each of {rows:,} steps, not {array.dtype} {array.shape}"
            )
    terminated, is_cut = (arrays.get(name, np.zeros(rows)).reshape(rows) != 0 for name in ("terminated", "truncated"))
    is_last = terminated | is_cut | (np.arange(rows) == rows - 1)
    return _as_log(path, arrays["observation"], arrays["action"], arrays["reward"].reshape(rows), terminated, is_last)


def read_minari_log(name: str) -> Log:
    """`name` is a dataset's folder, or the id of one that is on this machine."""
    try:
        import minari
    except ImportError:
        raise BadInput(f"{name} is no file; to read a Minari dataset, pip install 'rainbow-dqn[minari]'") from None
    folder = Path(name)
    try:
        is_path = folder.is_dir()
        dataset = (
            minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
            if is_path
            else minari.load_dataset(name)
        )
    except (OSError, ValueError, AssertionError, ImportError) as error:
        cause = f" that can be read ({str(error).partition(chr(10))[0]})" if is_path else " on this machine"
        raise BadInput(f"{name} is no file, and no Minari dataset{cause}") from None
    if not 0 < dataset.total_steps <= MOST_ROWS:
        raise BadInput(f"{name} has {dataset.total_steps:,} steps, and a log may have 1 to {MOST_ROWS:,}")
    episodes = []
    for each in dataset.iterate_episodes():  # each has one observation more than actions
        rows = np.arange(len(each) + (not each.terminations[-1]))
        steps = rows.clip(max=len(each) - 1)
        actions = np.column_stack(each.actions) if isinstance(each.actions, tuple) else each.actions
        figures = (np.asarray(array)[steps] for array in (actions, each.rewards, each.terminations))
        episodes.append((take(each.observations, rows), *figures, rows == rows[-1]))
    return _as_log(name, *_joined(episodes))._replace(space=dataset.observation_space)


def _joined(batches: list[Any]) -> Any:
    if isinstance(first := batches[0], dict):
        return {key: _joined([each[key] for each in batches]) for key in first}
    return (
        tuple(map(_joined, map(list, zip(*batches, strict=True))))
        if isinstance(first, tuple)
        else np.concatenate(batches)
    )


def _as_log(
    name: Path | str,
    observations: Any,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    is_last: np.ndarray,
) -> Log:
    if not 0 < len(actions) <= MOST_ROWS:
        raise BadInput(f"{name} has {len(actions):,} rows, and a log may have 1 to {MOST_ROWS:,}")
    is_step, places = terminated | ~is_last, np.full(len(actions), NO_ACTION)
    actions = actions.reshape(len(actions), -1)
    for what, array in (("action", actions), ("reward", rewards[:, None])):
        if array.dtype.kind == "f" and len(rows := np.flatnonzero(is_step & ~np.isfinite(array).all(1))):
            raise BadInput(f"{name}, index {rows[0]} has no finite {what}")
    is_single = actions.shape[1] == 1
    distinct, places[is_step] = np.unique(
        actions[is_step, 0] if is_single else actions[is_step], return_inverse=True, axis=0
    )
    own = [_as_action(each) for each in distinct.tolist()]
    return Log(
        observations, places, own, rewards.astype(np.float64), terminated, is_last, lambda row: f"{name}, index {row}"
    )


def _as_action(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_action, value))
    return name_key(value) if isinstance(value, str) else int(value) if float(value).is_integer() else value
