"""Numbers in a table's cells, with a decimal point or comma, and any marks between thousands."""

import math
import re
from collections.abc import Iterable

from rainbow.errors import BadInput

_OTHER_MARK = {".": ",", ",": "."}
_COULD_BE_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def without_spacing(number: str) -> str:
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", number).replace("−", "-")


def decimal_mark(cells: Iterable[tuple[str, str]], delimiter: str, what: str) -> str:
    """One for a whole file, from places and their cells. 1,234 alone could be either reading, so it is not guessed."""
    shown: dict[str, str] = {}  # mark → the first place that shows it
    unclear = []
    for place, cell in cells:
        if _COULD_BE_EITHER.fullmatch(cell):
            unclear.append((place, cell))
        elif (marks := re.findall("[.,]", cell)) and re.fullmatch(r"[\d.,eE+-]+", cell):
            shown.setdefault(_OTHER_MARK[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1], place)
    if len(shown) > 1:
        raise BadInput(f"{shown[',']} has a decimal comma, and {shown['.']} a decimal point; use one of them")
    for place, cell in [] if shown else unclear:
        if "," in cell or delimiter == ";":
            whole, part = re.split("[.,]", cell)
            raise BadInput(f"{place}: the {what} {cell} is ambiguous; write {whole}{part} or {whole}.{part}0")
    return next(iter(shown), ".")


def to_number(cell: str, mark: str) -> float:
    """NaN unless it is a finite number."""
    grouped = rf"\d{{1,3}}(\{_OTHER_MARK[mark]}\d{{3}})+"
    if re.fullmatch(rf"[+-]?(({grouped}|\d+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?", cell):
        number = float(cell.replace(_OTHER_MARK[mark], "").replace(mark, "."))
        return number if math.isfinite(number) else math.nan
    return math.nan
