"""Score files as people and spreadsheets save them: the columns variant, game, seed and score, in any order."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rainbow.errors import BadInput
from rainbow.settings.files import read_text
from rainbow.settings.values import read_count

COLUMNS = ("variant", "game", "seed", "score")
_MOST_BYTES = 50_000_000
_MOST_LINES = 500_000
_DELIMITERS = ",;\t|"
_OTHER_MARK = {".": ",", ",": "."}
_COULD_BE_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class ScoreRow(NamedTuple):
    variant: str
    game: str
    seed: str
    score: float
    place: str


def read_score_file(path: Path) -> list[ScoreRow]:
    text = read_text(path, _MOST_BYTES)
    if text.count("\n") > _MOST_LINES:
        raise BadInput(f"{path} is over the limit of {_MOST_LINES:,} lines")
    text = unicodedata.normalize("NFKC", re.sub("[\u200b\u200e\u200f\ufeff]", "", text))  # as pasted from a page
    delimiter, header, records = _find_table(path, text)
    rows = []
    for number, cells in records:
        place, names = f"{path}, line {number}", [cell.casefold() for cell in cells]
        if not any(cells) or names[: len(header)] == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise BadInput(
                f"{place} has more cells than the header; put quotes around a value that holds {delimiter!r}"
            )
        row = dict(zip(header, cells, strict=False))
        if empty := [name for name in COLUMNS if not row.get(name)]:
            raise BadInput(f"{place} has no {empty[0]}: fill it in, or remove the line")
        rows.append((place, row["variant"], row["game"], row["seed"], _without_spacing(row["score"])))
    if not rows:
        raise BadInput(f"{path} has a header but no scores")
    mark = _decimal_mark({place: score for place, *_, score in rows}, delimiter)
    return [
        ScoreRow(variant, game, _read_seed(seed), _read_score(place, score, mark), place)
        for place, variant, game, seed, score in rows
    ]


def _find_table(path: Path, text: str) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The delimiter, the header, and the records under it. Whatever stands above the header is a title."""
    lines = text.split("\n")
    for start, line in enumerate(lines):
        for delimiter in _DELIMITERS if "score" in line.casefold() else "":
            header = [cell.casefold() for _, cells in _records(path, [line], start, delimiter) for cell in cells]
            if set(COLUMNS) <= set(header):
                if repeated := [name for name in COLUMNS if header.count(name) > 1]:
                    raise BadInput(f"{path}, line {start + 1} has two columns called {repeated[0]}")
                return delimiter, header, list(_records(path, lines[start + 1 :], start + 1, delimiter))
    raise BadInput(f"{path} has no header line with the columns {', '.join(COLUMNS)}")


def _records(path: Path, lines: list[str], lines_above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    number = lines_above + 1
    try:
        for cells in reader:
            yield number, [" ".join(cell.split()) for cell in cells]
            number = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {number} cannot be read: {error}") from error


def _without_spacing(number: str) -> str:
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", number).replace("−", "-")


def _decimal_mark(scores: dict[str, str], delimiter: str) -> str:
    """One mark for the whole file. 1,234 alone could be a thousand times either reading, so it is not guessed."""
    shown: dict[str, str] = {}  # mark → the first place that shows it
    unclear = []
    for place, score in scores.items():
        if _COULD_BE_EITHER.fullmatch(score):
            unclear.append(place)
        elif (marks := re.findall("[.,]", score)) and re.fullmatch(r"[\d.,eE+-]+", score):
            shown.setdefault(_OTHER_MARK[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1], place)
    if len(shown) > 1:
        raise BadInput(f"{shown[',']} has a decimal comma, and {shown['.']} a decimal point; use one of them")
    for place in [] if shown else unclear:
        if "," in scores[place] or delimiter == ";":
            whole, part = re.split("[.,]", scores[place])
            raise BadInput(f"{place}: the score {scores[place]} is ambiguous; write {whole}{part} or {whole}.{part}0")
    return next(iter(shown), ".")


def _read_score(place: str, text: str, mark: str) -> float:
    grouped = rf"\d{{1,3}}(\{_OTHER_MARK[mark]}\d{{3}})+"
    if re.fullmatch(rf"[+-]?(({grouped}|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?", text):
        score = float(text.replace(_OTHER_MARK[mark], "").replace(mark, "."))
        if math.isfinite(score):
            return score
    raise BadInput(f"{place}: the score must be a finite number, not {text!r}")


def _read_seed(text: str) -> str:
    """01 and 1.0 are seed 1. Any other text also names a run."""
    with suppress(BadInput):
        return str(read_count("seed", re.sub(r",0{1,2}$", "", text)))
    return text.casefold()
