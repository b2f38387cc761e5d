"""The rows of a score file, as text: a table as people and spreadsheets save it, or JSON."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rainbow.errors import BadInput
from rainbow.settings.files import read_text

FORMULA_START = re.compile(r"'*\s*[=+@-]")  # our tables put one more quote before such a cell
_MOST_BYTES = 50_000_000
_MOST_LINES = 500_000
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 1000
_JSON_OPENING = re.compile(r'\s*(\{\s*"|\[\s*\{)')
# Invisible characters, a terminal's colours, and Markdown's fences.
_LEFT_BY_PASTING = re.compile(r"[\u200b\u200e\u200f\ufeff]|\x1b\[[\d;]*m|^```\w*$", re.MULTILINE)
# Spaces, ligatures and full-width forms. Not all of NFKC, which would turn a name's L² into L2.
_TYPESET = re.compile(r"[\u2000-\u200a\u202f\u3000\ufb00-\ufb06\ufe50-\ufe6f\uff00-\uffef]+")


class ScoreTable(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[str, list[str]]]  # each with its place
    delimiter: str  # empty for JSON, whose numbers are never ambiguous
    is_by_game: bool = False  # JSON that maps each game to its scores


def read_table(path: Path, count_known: Callable[[list[str]], int]) -> ScoreTable:
    """The header is the first line with the most columns that `count_known` knows. What stands above is a title."""
    text = _LEFT_BY_PASTING.sub("", read_text(path, _MOST_BYTES))
    text = _TYPESET.sub(lambda match: unicodedata.normalize("NFKC", match[0]), unicodedata.normalize("NFC", text))
    is_json = path.suffix.lower() == ".json" or _JSON_OPENING.match(text)
    if text.count("{" if is_json else "\n") > _MOST_LINES:
        raise BadInput(f"{path} is over the limit of {_MOST_LINES:,} {'records' if is_json else 'lines'}")
    return _read_json(path, text) if is_json else _read_delimited(path, text, count_known)


def _read_delimited(path: Path, text: str, count_known: Callable[[list[str]], int]) -> ScoreTable:
    lines = text.split("\n")
    candidates = [
        (start, delimiter, cells)
        for start, line in enumerate(lines[:_MOST_TITLE_LINES])
        for delimiter in _DELIMITERS
        for _, cells in _records(path, [line], start, delimiter)
        if any(cells)
    ]
    if not candidates:
        raise BadInput(f"{path} has no header line")

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int, int]:
        start, _, cells = candidate
        return count_known(cells), sum(map(bool, cells)) > 1 and not cells[0].startswith("#"), -start, len(cells)

    start, delimiter, columns = max(candidates, key=merit)

    def rows() -> Iterator[tuple[str, list[str]]]:
        header = [cell.casefold() for cell in columns]
        for number, cells in _records(path, lines[start + 1 :], start + 1, delimiter):
            is_comment = any(cells) and cells[0].startswith("#") and not any(cells[1:])
            if not any(cells) or is_comment or [cell.casefold() for cell in cells[: len(header)]] == header:
                continue
            if any(cells[len(header) :]):
                raise BadInput(
                    f"{path}, line {number} has more cells than the header; "
                    f"put quotes around a value that holds {delimiter!r}"
                )
            yield f"{path}, line {number}", cells + [""] * (len(header) - len(cells))

    return ScoreTable(columns, rows(), delimiter)


def _records(path: Path, lines: list[str], lines_above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    number = lines_above + 1
    try:
        for cells in reader:
            yield number, [" ".join(_unquoted(cell).split()) for cell in cells]
            number = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {number} cannot be read: {error}") from error


def _unquoted(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA_START.match(cell) else cell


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
