"""The rows of a score file, as text: a table as people and spreadsheets save it, or JSON."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rainbow.data.tables import read_table_text, split_table, tidy
from rainbow.errors import BadInput

_MOST_BYTES = 50_000_000
_MOST_LINES = 500_000
_JSON_OPENING = re.compile(r'\s*(\{\s*"|\[\s*\{)')


class ScoreTable(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[str, list[str]]]  # each with its place
    delimiter: str  # empty for JSON, whose numbers are never ambiguous
    is_by_game: bool = False  # JSON that maps each game to its scores


def read_table(path: Path, count_known: Callable[[list[str]], int]) -> ScoreTable:
    text = read_table_text(path, _MOST_BYTES)
    is_json = path.suffix.lower() == ".json" or _JSON_OPENING.match(text)
    if text.count("{" if is_json else "\n") > _MOST_LINES:
        raise BadInput(f"{path} is over the limit of {_MOST_LINES:,} {'records' if is_json else 'lines'}")
    if is_json:
        return _read_json(path, text)
    columns, rows, delimiter = split_table(path, text, count_known)
    return ScoreTable(columns, ((f"{path}, line {number}", [*map(tidy, cells)]) for number, cells in rows), delimiter)


def _read_json(path: Path, text: str) -> ScoreTable:
    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(table := dict(pairs)) < len(pairs):
            raise ValueError("an object has one key twice")
        return table

    try:
        data = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
    if isinstance(data, dict) and all(isinstance(scores, list) for scores in data.values()):
        if sum(map(len, data.values())) > _MOST_LINES:
            raise BadInput(f"{path} is over the limit of {_MOST_LINES:,} records")
        by_game = (
            (f"{path}, score {seed} of {game}", [game.strip(), str(seed), _cell(score)])
            for game, scores in data.items()
            for seed, score in enumerate(scores, 1)
        )
        return ScoreTable(["game", "seed", "score"], by_game, "", is_by_game=True)
    if isinstance(data, list) and all(isinstance(record, dict) for record in data):
        columns = list(data[0]) if data else []
        rows = (
            (f"{path}, record {number}", [_cell(record.get(name)) for name in columns])
            for number, record in enumerate(data, 1)
        )
        return ScoreTable(columns, rows, "")
    raise BadInput(f"{path} must map each game to a list of scores, or be a list of records")


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return f"a {type(value).__name__}"
    return "" if value is None else str(value).strip()
