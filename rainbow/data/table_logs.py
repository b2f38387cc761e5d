"""A log in a table: `episode`, `action`, `reward`, perhaps `terminated` and `truncated`, and the observation."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from rainbow.data.log import MOST_ROWS, Log
from rainbow.data.numbers import decimal_mark, to_number, without_spacing
from rainbow.data.tables import Row, Table, listed, read_table_text, split_table, tidy
from rainbow.envs.previous import NO_ACTION
from rainbow.errors import BadInput
from rainbow.settings.names import name_key
from rainbow.settings.values import BOOLEANS, LOG_COLUMNS

_MOST_BYTES = 2_000_000_000
_CELLS_AT_ONCE = 100_000
_NEEDED, _FLAGS = ("episode", "action", "reward"), ("terminated", "truncated")
_MISSING = ("", "nan", "na", "n/a", "null", "#n/a")
_NO_OBSERVATION = re.compile(r"(is.?)?(dones?|terminals?|timeouts?)|next[\W_].*|.*[\W_]next")
_INDEX = re.compile(r"|unnamed: \d+")  # as pandas writes it


def read_table_log(path: Path, named: dict[str, list[str]]) -> Log:
    """`named` is the user's word on which column is which."""
    text = read_table_text(path, _MOST_BYTES)
    if text.count("\n") > MOST_ROWS:
        raise BadInput(f"{path} is over the limit of {MOST_ROWS:,} lines")
    known = {name_key(name) for names in (LOG_COLUMNS, *named.values()) for name in names}
    table = split_table(path, text, lambda cells: len(known & {name_key(cell) for cell in cells if len(cell) < 200}))
    del text
    found, seen = _find_columns(path, table.columns, named)
    numeric = [found["reward"], *seen]
    lines, numbers, texts, mark = _read_cells(
        path, table, numeric, {name: found[name] for name in found.keys() - {"reward"}}
    )

    def fault(row: int, cause: str) -> BadInput:
        return BadInput(f"{path}, line {lines[row]} {cause}")

    episodes, _ = texts["episode"].read(lambda cell: None if cell in _MISSING else cell)
    if len(lacking := np.flatnonzero(episodes == NO_ACTION)):
        raise fault(lacking[0], "has no episode: fill it in, or remove the line")
    actions, distinct = texts["action"].read(lambda cell: _as_action(cell, mark))
    terminated, truncated = (_as_flags(name, texts.get(name), len(lines), fault) for name in _FLAGS)

    order = np.argsort(episodes, kind="stable")
    follows = np.r_[False, episodes[order][1:] == episodes[order][:-1]]
    follows_an_end = follows & np.r_[False, (terminated | truncated)[order][:-1]]
    if len(late := order[follows_an_end & (actions[order] != NO_ACTION)]):
        raise fault(late.min(), "goes on with an episode that has ended; give each episode a name of its own")
    order = order[~(follows_an_end & np.r_[False, terminated[order][:-1]])]  # nothing is learned from a terminal state
    lines, numbers, is_last = lines[order], numbers[order], np.diff(episodes[order], append=-1) != 0
    steps = actions[order], distinct, numbers[:, 0], terminated[order], is_last
    titles = [table.columns[each] for each in seen]
    log = Log(numbers[:, 1:], *steps, lambda row: f"{path}, line {lines[row]}", titles, "observation" in named)
    lacks = np.column_stack(
        [log.is_step & (log.actions == NO_ACTION), log.is_step & np.isnan(log.rewards), np.isnan(log.observations)]
    )
    if len(rows := np.flatnonzero(lacks.any(1))):
        row = rows[lines[rows].argmin()]
        name = table.columns[[found["action"], *numeric][lacks[row].argmax()]]
        raise fault(row, f"has no {name}: fill it in, or end the episode before it")
    return log


def _find_columns(path: Path, titles: list[str], named: dict[str, list[str]]) -> tuple[dict[str, int], list[int]]:
    """Those with a meaning of their own, and those of the observation."""
    header, has = [name_key(title) for title in titles], f"its columns are {listed(titles)}"

    def index(title: str) -> int:
        if header.count(key := name_key(title)) != 1:
            raise BadInput(f"{path} has {'two columns' if key in header else 'no column'} called {title}; {has}")
        return header.index(key)

    if lacking := [name for name in _NEEDED if name not in named and name not in header]:
        remedy = " ".join(f"{name}=COLUMN" for name in lacking)
        raise BadInput(f"{path} has no column called {', '.join(lacking)}; {has}: name each with --columns {remedy}")
    found = {name: index(*named.get(name, [name])) for name in (*_NEEDED, *_FLAGS) if name in named or name in header}
    if "observation" in named:
        return found, [index(title) for title in named["observation"]]
    seen = [place for place, key in enumerate(header) if place not in found.values() and not _INDEX.fullmatch(key)]
    for title in (titles[each] for each in seen if _NO_OBSERVATION.fullmatch(header[each])):
        raise BadInput(
            f"{path}: the column {title} does not look like a part of the observation; "
            "list those with --columns observation=A,B,… or, if it marks an end, add terminated= or truncated="
        )
    if not seen:
        raise BadInput(f"{path} has no column for the observation; {has}")
    return found, seen


class _Texts:
    """A column of which each distinct cell is read once."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = defaultdict(count().__next__)
        self._rows: list[np.ndarray] = []

    def extend(self, cells: Sequence[str]) -> None:
        self._rows.append(np.fromiter(map(self._codes.__getitem__, cells), np.int32, len(cells)))

    def read(self, meaning: Callable[[str], Any]) -> tuple[np.ndarray, list[Any]]:
        """The distinct meanings as they first come, and each row's place among them, or −1 for None."""
        meanings = [meaning(name_key(tidy(cell))) for cell in self._codes]
        places = {
            each: place for place, each in enumerate(dict.fromkeys(each for each in meanings if each is not None))
        }
        return np.array([places.get(each, -1) for each in meanings])[np.concatenate(self._rows)], list(places)


def _read_cells(
    path: Path, table: Table, numeric: list[int], textual: dict[str, int]
) -> tuple[np.ndarray, np.ndarray, dict[str, _Texts], str]:
    """Each row's line; its numbers, with NaN for a missing one; the other columns; and the decimal mark."""
    lines, numbers, mark, texts = [], [], "", {name: _Texts() for name in textual}
    while rows := list(islice(table.rows, max(100, _CELLS_AT_ONCE // len(table.columns)))):
        mark = mark or _find_mark(path, rows, numeric, table.delimiter)
        numbered, cells = zip(*rows, strict=True)
        columns = list(zip(*cells, strict=True))
        lines.append(np.array(numbered))
        numbers.append(
            np.column_stack([_as_numbers(path, numbered, table.columns[at], columns[at], mark) for at in numeric])
        )
        for name, at in textual.items():
            texts[name].extend(columns[at])
    if not lines:
        raise BadInput(f"{path} has a header but no rows")
    return np.concatenate(lines), np.concatenate(numbers), texts, mark


def _find_mark(path: Path, rows: list[Row], numeric: list[int], delimiter: str) -> str:
    cells = ((f"{path}, line {line}", without_spacing(tidy(cells[at]))) for line, cells in rows for at in numeric)
    return decimal_mark(cells, delimiter, "number")


def _as_numbers(path: Path, lines: Sequence[int], title: str, cells: Sequence[str], mark: str) -> np.ndarray:
    with suppress(ValueError):  # the usual case, at the speed of C
        if mark == "." or "." not in "".join(cells):
            plain = cells if mark == "." else "\0".join(cells).replace(",", ".").split("\0")
            if not np.isinf(numbers := np.fromiter(map(float, plain), np.float64, len(cells))).any():
                return numbers
    by_cell = {}
    for cell in dict.fromkeys(cells):
        word = without_spacing(tidy(cell)).lower()
        by_cell[cell] = float(BOOLEANS[word]) if word in BOOLEANS else to_number(word, mark)
        if math.isnan(by_cell[cell]) and word not in _MISSING:
            raise BadInput(
                f"{path}, line {lines[cells.index(cell)]}: {title} must be a finite number, not {tidy(cell)!r:.50}; "
                "to leave a column out, list the others with --columns observation=A,B,…"
            )
    return np.array([by_cell[cell] for cell in cells])


def _as_action(cell: str, mark: str) -> Any:
    """A number, a tuple of numbers, or a word. None if it is missing."""
    if cell in _MISSING:
        return None
    if not math.isnan(number := to_number(cell, mark)):
        return int(number) if number.is_integer() else number
    if re.fullmatch(r"[(\[]?[-\d]+([, ]+[-\d]+)*,?[)\]]?", cell):
        with suppress(ValueError):
            return tuple(map(int, re.findall(r"[-\d]+", cell)))
    return json.loads(cell) + 0 if cell in ("true", "false") else cell


def _as_flags(name: str, column: _Texts | None, rows: int, fault: Callable[[int, str], BadInput]) -> np.ndarray:
    """An empty cell is false, unless others say so outright."""
    if column is None:
        return np.zeros(rows, bool)
    places, meanings = column.read(lambda cell: BOOLEANS.get(cell, _as_action(cell.replace(",", "."), ".")))
    for place, meaning in enumerate(meanings):
        if meaning not in (0, 1):
            raise fault(np.argmax(places == place).item(), f"has {meaning!r:.50} for {name}; write true or false")
    if 0 in meanings and (places < 0).any():
        raise fault(np.argmax(places < 0).item(), f"has no {name}: write true or false")
    return np.array([*meanings, 0], bool)[places]
