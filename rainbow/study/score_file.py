"""From a score file's rows to one score a run. The header or the user says which column is which."""

import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rainbow.errors import BadInput
from rainbow.settings.names import name_key
from rainbow.settings.values import read_count
from rainbow.study.grid import MOST_RUNS
from rainbow.study.score_tables import ScoreTable, read_table

COLUMNS = ("variant", "game", "seed", "score")
_ROW = "{row}"
_OTHER_MARK = {".": ",", ",": "."}
_COULD_BE_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MOST_NAMES = 40


class ScoreRow(NamedTuple):
    variant: str
    game: str
    seed: str
    score: float
    place: str


@dataclass(frozen=True)
class Mapping:
    """The user's word on files that are not in our form."""

    columns: dict[str, str] = field(default_factory=dict)  # one of COLUMNS, or step → its name in the file
    supplied: dict[str, str] = field(default_factory=dict)  # variant, game or seed → its value, where a file has none
    last_episodes: int = 0  # if not 0, a row is one game, and a run's score is the mean of its last so many


def read_mapping(columns: list[str], supplied: list[str], last_episodes: str | None) -> Mapping:
    def pairs(flag: str, words: list[str], known: tuple[str, ...]) -> dict[str, str]:
        found: dict[str, str] = {}
        for word in words:
            name, _, value = (part.strip() for part in word.partition("="))
            if name.lower() not in known or not value or found.setdefault(name.lower(), value) != value:
                raise BadInput(f"{flag} takes NAME=VALUE, once for each of {', '.join(known)}; not {word!r}")
        return found

    count = 0 if last_episodes is None else read_count("last-episodes", last_episodes, least=1)
    return Mapping(pairs("--columns", columns, (*COLUMNS, "step")), pairs("--supply", supplied, COLUMNS[:3]), count)


def read_score_file(path: Path, mapping: Mapping | None = None, step: int | None = None) -> list[ScoreRow]:
    """Where the file has a column for steps, a run counts with its last, or with `step`."""
    mapping = mapping or Mapping()
    known = {name_key(name) for name in (*COLUMNS, *mapping.columns.values())}
    table = read_table(path, lambda cells: len(known & {name_key(cell) for cell in cells if len(cell) < 200}))
    indices = _find_columns(path, table, mapping)
    supplied = ({"variant": path.stem} if table.is_by_game else {}) | mapping.supplied
    for name, value in (("{file}", path.stem), ("{folder}", path.absolute().parent.name)):
        supplied = {column: text.replace(name, value) for column, text in supplied.items()}

    rows = []
    is_a_row_a_run = "step" not in indices and not mapping.last_episodes
    for count, (place, cells) in enumerate(table.rows, 1):
        if is_a_row_a_run and count > MOST_RUNS:
            raise BadInput(f"{path} is over the limit of {MOST_RUNS:,} runs")
        row = supplied | {name: cells[index] for name, index in indices.items()}
        if empty := [name for name in (*COLUMNS, *indices) if not row[name]]:
            raise BadInput(f"{place} has no {empty[0]}: fill it in, or remove the line")
        rows.append((place, row | {"score": _without_spacing(row["score"])}))
    if not rows:
        raise BadInput(f"{path} has a header but no scores")
    scores = {place: row["score"] for place, row in rows}
    mark = _decimal_mark(scores, table.delimiter) if table.delimiter else "."

    runs: dict[tuple[str, str, str], dict[int, list[ScoreRow]]] = defaultdict(lambda: defaultdict(list))
    seen: Counter[tuple[str, str, int]] = Counter()
    for place, row in rows:
        at = read_count(f"{place}: the step", row["step"]) if "step" in row else 0
        seen[row["variant"], row["game"], at] += 1
        seed = (
            row["seed"] if "seed" in indices else row["seed"].replace(_ROW, str(seen[row["variant"], row["game"], at]))
        )
        run = row["variant"], row["game"], _read_seed(seed)
        runs[run][at].append(ScoreRow(*run, _read_score(place, row["score"], mark), place))
    step = step if "step" in indices else None
    return [row for by_step in runs.values() for row in _final_rows(by_step, step, mapping.last_episodes)]


def _find_columns(path: Path, table: ScoreTable, mapping: Mapping) -> dict[str, int]:
    header, indices = [name_key(name) for name in table.columns], {}
    for name in dict.fromkeys([*COLUMNS, *mapping.columns]):
        # A file in our own form may stand beside those that the mapping is for.
        title = next((key for key in (name_key(mapping.columns.get(name, name)), name) if key in header), None)
        if title and header.count(title) > 1:
            raise BadInput(f"{path} has two columns called {title}")
        if title:
            indices[name] = header.index(title)
    found = ", ".join(table.columns[:_MOST_NAMES])[:1000] + (", …" if len(header) > _MOST_NAMES else "")
    is_in_our_form = table.is_by_game or set(COLUMNS) <= set(header)
    for name, title in mapping.columns.items():
        if name_key(title) not in header and not is_in_our_form:
            raise BadInput(f"{path} has no column {title!r} for the {name}; its columns are {found}")
    lacking = [name for name in COLUMNS if name not in indices and name not in mapping.supplied]
    if lacking and not table.is_by_game:
        remedy = "name each with --columns " + " ".join(f"{name}=COLUMN" for name in lacking)
        if values := [f"{name}={_ROW if name == 'seed' else 'NAME'}" for name in lacking if name != "score"]:
            remedy += f", or give what the file lacks with --supply {' '.join(values)}"
        raise BadInput(f"{path} has no column called {', '.join(lacking)}; its columns are {found}: {remedy}")
    return indices


def _final_rows(by_step: dict[int, list[ScoreRow]], step: int | None, last_episodes: int) -> list[ScoreRow]:
    """More than one row is a repeated run, which is refused later, when other files may have repeated it too."""
    if step is not None and step not in by_step:
        raise BadInput(f"the run of {by_step[max(by_step)][0].place} has no row for step {step}")
    if not last_episodes:
        return by_step[max(by_step) if step is None else step]
    episodes = [row for at in sorted(by_step) if step is None or at <= step for row in by_step[at]][-last_episodes:]
    return [episodes[-1]._replace(score=fmean(row.score for row in episodes))]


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
