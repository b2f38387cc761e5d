"""From a score file's rows to one score a run. The header or the user says which column is which."""

import math
import os
import re
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rainbow.data.numbers import decimal_mark, to_number, without_spacing
from rainbow.data.tables import listed
from rainbow.envs.published import published_scores
from rainbow.errors import BadInput
from rainbow.settings.games import implied_sticky_actions, rom_name
from rainbow.settings.names import name_key
from rainbow.settings.values import read_count, read_pairs
from rainbow.study.scores.score_scale import Scores, raw_score, why_normalized, why_not_normalized
from rainbow.study.scores.score_tables import ScoreTable, read_table
from rainbow.study.sweeps.grid import MOST_RUNS

COLUMNS = ("variant", "game", "seed", "score")
_ROW = "{row}"


class ScoreRow(NamedTuple):
    variant: str
    game: str
    seed: str
    score: float
    place: str


class _ScoreFile(NamedTuple):
    rows: list[ScoreRow]
    score_column: str
    is_by_game: bool
    has_variant_column: bool


@dataclass(frozen=True)
class Mapping:
    """The user's word on files that are not in our form."""

    columns: dict[str, str] = field(default_factory=dict)  # one of COLUMNS, or step → its name in the file
    supplied: dict[str, str] = field(default_factory=dict)  # variant, game or seed → its value, where a file has none
    last_episodes: int = 0  # if not 0, a row is one episode, and a run's score is the mean of its last so many
    normalized: tuple[Path, ...] = ()  # the files whose scores are already human-normalized
    raw: bool = False  # the others are raw, even if they do not look it

    def is_normalized(self, path: Path) -> bool:
        return os.path.realpath(path) in map(os.path.realpath, self.normalized)


def read_mapping(columns: list[str], supplied: list[str], last_episodes: str | None) -> Mapping:
    count = 0 if last_episodes is None else read_count("last-episodes", last_episodes, least=1)
    return Mapping(
        read_pairs("--columns", columns, (*COLUMNS, "step")), read_pairs("--supply", supplied, COLUMNS[:3]), count
    )


def read_score_files(paths: list[Path], mapping: Mapping, step: int | None) -> tuple[list[ScoreRow], list[str]]:
    """Raw scores, with Atari games under their ROMs' names, and notes for the reader."""
    files = {path: _read_file(path, mapping, step) for path in paths}
    unnamed_tables = [file for file in files.values() if not (file.is_by_game or file.has_variant_column)]
    names_of_tables = {name_key(row.variant) for file in unnamed_tables for row in file.rows}
    all_rows, notes = [], []
    for path, file in files.items():
        rows = [row._replace(game=rom_name(row.game) or row.game) for row in file.rows]
        if file.is_by_game and name_key(rows[0].variant) in names_of_tables:  # --supply was meant for those
            rows = [row._replace(variant=path.stem) for row in rows]
        _check_scale(path, rows, file.score_column, mapping)
        if mapping.is_normalized(path):
            rows = [row._replace(score=raw_score(row.game, row.score, row.place)) for row in rows]
            notes.append(f"{path.name} is human-normalized; its raw scores are worked out from the standard table.")
        if sticky := sorted({row.game for row in file.rows if rom_name(row.game) and implied_sticky_actions(row.game)}):
            notes.append(
                f"{path.name} names {sticky[0]}, which stands for sticky actions; check that all runs had them."
            )
        all_rows += rows
    return all_rows, notes + _stray_punctuation(all_rows)


def _stray_punctuation(rows: list[ScoreRow]) -> list[str]:
    names = {name for row in rows for name in (row.variant, row.game)}
    return [
        f"{bare!r} and {name!r} count as two names."
        for name in sorted(names)
        if (bare := name.rstrip(".,;:")) != name and bare in names
    ]


def _check_scale(path: Path, rows: list[ScoreRow], column: str, mapping: Mapping) -> None:
    by_variant: dict[str, Scores] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.game in published_scores():
            by_variant[row.variant][row.game].append(row.score)
    is_normalized = mapping.is_normalized(path)
    for variant, scores in by_variant.items():
        if is_normalized and (reason := why_not_normalized(scores)):
            raise BadInput(
                f"{path}: the scores of {variant} are too large to be human-normalized ({reason}); "
                "write the human's score as 1 or 100%, or leave this file out of --normalized"
            )
        if not (is_normalized or mapping.raw) and (reason := why_normalized(scores, column)):
            raise BadInput(
                f"{path}: the scores of {variant} look human-normalized already ({reason}); "
                f"add --normalized {shlex.quote(str(path))} if they are, or else --raw"
            )


def _read_file(path: Path, mapping: Mapping, step: int | None) -> _ScoreFile:
    """Where the file has a column for steps, a run counts with its last, or with `step`."""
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
        rows.append((place, row | {"score": without_spacing(row["score"])}))
    if not rows:
        raise BadInput(f"{path} has a header but no scores")
    scores = {place: row["score"].removesuffix("%").rstrip() for place, row in rows}
    percentages = dict.fromkeys(place for place, row in rows if row["score"].endswith("%"))
    if percentages and not mapping.is_normalized(path):
        raise BadInput(f"{next(iter(percentages))} has a percentage; if it is of the human's score, add --normalized")
    mark = decimal_mark(scores.items(), table.delimiter, "score") if table.delimiter else "."

    runs: dict[tuple[str, str, str], dict[int, list[ScoreRow]]] = defaultdict(lambda: defaultdict(list))
    seen: Counter[tuple[str, str, int]] = Counter()
    for place, row in rows:
        at = read_count(f"{place}: the step", row["step"]) if "step" in row else 0
        seen[row["variant"], row["game"], at] += 1
        seed = (
            row["seed"] if "seed" in indices else row["seed"].replace(_ROW, str(seen[row["variant"], row["game"], at]))
        )
        run = row["variant"], row["game"], _read_seed(seed)
        score = _read_score(place, scores[place], mark) / (100 if place in percentages else 1)
        runs[run][at].append(ScoreRow(*run, score, place))
    step = step if "step" in indices else None
    final = [row for by_step in runs.values() for row in _final_rows(by_step, step, mapping.last_episodes)]
    return _ScoreFile(final, table.columns[indices["score"]], table.is_by_game, "variant" in indices)


def _find_columns(path: Path, table: ScoreTable, mapping: Mapping) -> dict[str, int]:
    header, indices = [name_key(name) for name in table.columns], {}
    for name in dict.fromkeys([*COLUMNS, *mapping.columns]):
        # A file in our own form may stand beside those that the mapping is for.
        title = next((key for key in (name_key(mapping.columns.get(name, name)), name) if key in header), None)
        if title and header.count(title) > 1:
            raise BadInput(f"{path} has two columns called {title}")
        if title:
            indices[name] = header.index(title)
    found = listed(table.columns)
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


def _read_score(place: str, text: str, mark: str) -> float:
    if math.isnan(score := to_number(text, mark)):
        raise BadInput(f"{place}: the score must be a finite number, not {text!r}")
    return score


def _read_seed(text: str) -> str:
    """01 and 1.0 are seed 1. Any other text also names a run."""
    with suppress(BadInput):
        return str(read_count("seed", re.sub(r",0{1,2}$", "", text)))
    return text.casefold()
