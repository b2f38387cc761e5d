"""A table as people and spreadsheets save it: with any separator, and perhaps a title, comments and empty rows."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rainbow.errors import BadInput
from rainbow.settings.files import read_text

FORMULA_START = re.compile(r"'*\s*[=+@-]")  # our tables put one more quote before such a cell
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 1000
_MOST_NAMES = 40  # in a message
# Invisible characters, a terminal's colours, and Markdown's fences.
_LEFT_BY_PASTING = re.compile(r"[\u200b\u200e\u200f\ufeff]|\x1b\[[\d;]*m|^```\w*$", re.MULTILINE)
# Spaces, ligatures and full-width forms. Not all of NFKC, which would turn a name's L² into L2.
_TYPESET = re.compile(r"[\u2000-\u200a\u202f\u3000\ufb00-\ufb06\ufe50-\ufe6f\uff00-\uffef]+")

Row = tuple[int, list[str]]  # a line's number, and its cells


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]  # with a cell for each column, which is not `tidy` yet
    delimiter: str


def read_table_text(path: Path, most_bytes: int) -> str:
    text = read_text(path, most_bytes)
    if text.isascii() and "\x1b" not in text and "```" not in text:
        return text
    text = unicodedata.normalize("NFC", _LEFT_BY_PASTING.sub("", text))
    return _TYPESET.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)


def split_table(path: Path, text: str, count_known: Callable[[list[str]], int]) -> Table:
    """The header is the first line with the most columns that `count_known` knows. What stands above is a title."""
    lines = text.split("\n")
    candidates = [
        (start, delimiter, [tidy(cell) for cell in cells])
        for start, line in enumerate(lines[:_MOST_TITLE_LINES])
        for delimiter in _DELIMITERS
        for _, cells in _records(path, [line], start, delimiter)
        if any(map(str.strip, cells))
    ]
    if not candidates:
        raise BadInput(f"{path} has no header line")

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int, int]:
        start, _, cells = candidate
        return count_known(cells), sum(map(bool, cells)) > 1 and not cells[0].startswith("#"), -start, len(cells)

    start, delimiter, columns = max(candidates, key=merit)
    records = _records(path, islice(lines, start + 1, None), start + 1, delimiter)
    return Table(columns, _rows(path, records, [cell.casefold() for cell in columns], delimiter), delimiter)


def tidy(cell: str) -> str:
    return " ".join((cell.removeprefix("'") if FORMULA_START.match(cell) else cell).split())


def listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES])[:1000] + (", …" if len(names) > _MOST_NAMES else "")


def _rows(path: Path, records: Iterator[Row], header: list[str], delimiter: str) -> Iterator[Row]:
    for number, cells in records:
        if (
            len(cells) == len(header)
            and (first := cells[0].strip())
            and first[0] != "#"
            and first.casefold() != header[0]
        ):
            yield number, cells
            continue
        cells = [tidy(cell) for cell in cells]
        is_comment = any(cells) and cells[0].startswith("#") and not any(cells[1:])
        if not any(cells) or is_comment or [cell.casefold() for cell in cells[: len(header)]] == header:
            continue
        if any(cells[len(header) :]):
            raise BadInput(
                f"{path}, line {number} has more cells than the header; "
                f"put quotes around a value that holds {delimiter!r}"
            )
        yield number, (cells + [""] * len(header))[: len(header)]


def _records(path: Path, lines: Iterable[str], lines_above: int, delimiter: str) -> Iterator[Row]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    number = lines_above + 1
    try:
        for cells in reader:
            yield number, cells
            number = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {number} cannot be read: {error}") from error
