import csv
from functools import partial

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from rainbow.data import table_logs
from rainbow.data.loading import load_transitions, source_of
from rainbow.data.transitions import Transitions
from rainbow.errors import BadInput
from rainbow.replay import ReplayMemory
from rainbow.runs.request import resolve
from rainbow.settings.files import read_layer
from tests.data.logs import ENV, HEADER, as_arrays, logged_rows, write_table
from tests.envs.vectors import LIMIT, Masked, Steps

ROWS = logged_rows()
WORDS = {1: "Stay", 2: "Go left", 3: "Go right", "": ""}


def read(path, env=ENV, **settings):
    factory = env if callable(env) else None
    task = {"env": "factory/own" if factory else env} if env else {}
    request = resolve(read_layer({"data": path, "run_dir": "unused", **settings}) | task, factory=factory)
    return load_transitions(request.config, source_of(request.config, request.source))


def expected(rows=ROWS):
    steps, final_frames = [], []
    for row, after in zip(rows, [*rows[1:], None], strict=True):
        if row[4] != "":
            is_cut = after is not None and after[4] == ""
            steps.append((row[1:4], row[4] - 1, row[5], row[6], is_cut))
            final_frames += [after[1:4]] if is_cut else []
    return [*map(list, zip(*steps, strict=True)), final_frames]


def assert_is_the_log(transitions):
    np.testing.assert_equal([each.tolist() for each in transitions], expected())


def changed(column, change, rows=ROWS):
    return [[change(cell) if place == column else cell for place, cell in enumerate(row)] for row in rows]


def with_cell(row, column, cell):
    rows = [list(each) for each in ROWS]
    rows[row][column] = cell
    return rows


SAVED = {
    "clean": {},
    "semicolons and decimal commas": {"rows": changed(5, lambda cell: str(cell).replace(".", ",")), "delimiter": ";"},
    "tabs in UTF-16": {"delimiter": "\t", "encoding": "utf-16"},
    "quoted, with a byte-order mark": {"quoting": csv.QUOTE_ALL, "encoding": "utf-8-sig"},
    "capitals": {"header": [f" {name.upper()} " for name in HEADER]},
    "a title": {"above": "Decisions, by episode\n\n# exported\n"},
    "empty rows": {"rows": [each for row in ROWS for each in (row, [], [""] * 7)]},
    "a repeated header": {"rows": [*ROWS[:9], HEADER, *ROWS[9:]]},
    "interleaved": {"rows": sorted(ROWS, key=lambda row: (row[3], row[0]))},
    "named episodes": {"rows": changed(0, "week {}".format)},
    "flags as words": {"rows": changed(6, ["FALSE", "True"].__getitem__)},
    "flags only where set": {"rows": changed(6, lambda cell: cell or "")},
    "actions as floats": {"rows": changed(4, lambda cell: cell and float(cell))},
    "pandas' index": {"header": ["", *HEADER], "rows": [[number, *row] for number, row in enumerate(ROWS)]},
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_people_save_it_is_the_same_log(tmp_path, monkeypatch, how):
    monkeypatch.setattr(table_logs, "_CELLS_AT_ONCE", 1)  # so that it is read in several parts
    assert_is_the_log(read(write_table(tmp_path / "log.csv", **{"rows": ROWS} | SAVED[how])))


def test_other_names_and_other_columns_go_by_the_flag(tmp_path):
    header = ["Week", "token", "length", "time", "Move", "Profit (€)", "done", "Remark"]
    path = write_table(tmp_path / "log.csv", [[*row, "fine"] for row in ROWS], header)
    columns = ["episode=week", "action=move", "reward=Profit (€)", "terminated=done", "observation=token,length,time"]
    assert_is_the_log(read(path, columns=columns))


def test_words_are_the_users_or_the_environments(tmp_path):
    class Worded(Steps):
        def get_action_meanings(self):
            return ["STAY", "GO LEFT", "GO RIGHT"]

    path = write_table(tmp_path / "log.csv", changed(4, WORDS.get))
    assert_is_the_log(read(path, action_names=["stay", "go left", "go right"]))
    assert_is_the_log(read(path, env=Worded))
    with pytest.raises(BadInput, match=r"line 2 has the action .*--action-names"):
        read(path)


def test_an_npz_is_the_same_log(tmp_path):
    np.savez(tmp_path / "log.npz", **as_arrays(ROWS))
    assert_is_the_log(read(tmp_path / "log.npz"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_is_the_same_log(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = []
    for episode in range(30):
        rows = [row for row in ROWS if row[0] == episode]
        steps = np.array([row[4:] for row in rows if row[4]])
        seen = np.float32([row[1:4] for row in rows] + [rows[-1][1:4]] * rows[-1][6])
        ends = {"terminations": steps[:, 2] > 0, "truncations": np.arange(len(steps)) == LIMIT - 1}
        buffers.append(EpisodeBuffer(observations=seen, actions=steps[:, 0].astype(int), rewards=steps[:, 1], **ends))
    minari.create_dataset_from_buffers("steps/random-v0", buffers, gymnasium.make(ENV))
    assert_is_the_log(read("steps/random-v0"))
    assert_is_the_log(read(tmp_path / "steps" / "random-v0"))
    assert_is_the_log(read("steps/random-v0", env=None))


def test_the_columns_of_a_dict_go_by_its_keys_and_may_hold_the_mask(tmp_path):
    header = ["episode", "place_0", "place_1", "place_2", "action", "reward", "terminated"]
    header += [f"action_mask_{each}" for each in range(3)]
    rows = [[*row[:4], row[4] and 1 + (row[3] + 1) % 3, *row[5:], *(np.arange(3) != row[3] % 3) * 1] for row in ROWS]
    make = partial(Masked, "observation")
    assert len(read(write_table(tmp_path / "log.csv", rows, header), env=make).actions) == len(expected()[1])
    rows[3][4] = 1 + rows[3][3] % 3
    with pytest.raises(BadInput, match="line 5 has an action that its mask forbids"):
        read(write_table(tmp_path / "other.csv", rows, header), env=make)


def test_an_action_of_several_parts_is_a_list(tmp_path):
    class Parts(Steps):
        action_space = spaces.MultiDiscrete([2, 3])

        def step(self, action):
            return self.observe(), 0.0, True, False, {}

    rows = [[0, 5, 4, time, action, 0, 0] for time, action in enumerate(["[1, 2]", "0 1", "(1,0)", ""])]
    assert read(write_table(tmp_path / "log.csv", rows), env=Parts).actions.tolist() == [5, 1, 3]


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ({"rows": with_cell(1, 2, "")}, "line 3 has no length"),
        ({"rows": with_cell(1, 2, "NaN"), "above": "A title\n\n"}, "line 5 has no length"),
        ({"rows": with_cell(1, 5, "n/a")}, "line 3 has no reward"),
        ({"rows": with_cell(1, 4, "")}, "line 3 has no action"),
        ({"rows": with_cell(1, 0, "")}, "line 3 has no episode"),
        ({"rows": with_cell(1, 4, 0)}, "line 3 has the action 0, and the environment's are 1, 2, 3"),
        ({"rows": with_cell(1, 4, 1.5)}, "line 3 has the action 1.5"),
        ({"rows": with_cell(1, 3, "soon")}, "line 3: time must be a finite number, not 'soon'"),
        ({"rows": with_cell(1, 5, "inf")}, "line 3: reward must be a finite number"),
        ({"rows": with_cell(1, 5, "1e300")}, "line 3 has the reward 1e.300"),
        ({"rows": with_cell(1, 1, "1e300")}, "line 3 does not fit the environment"),
        ({"rows": with_cell(1, 6, "maybe")}, "line 3 has 'maybe' for terminated"),
        ({"rows": with_cell(1, 6, 1)}, "line 4 goes on with an episode that has ended"),
        ({"rows": [[*row, 0] for row in ROWS], "header": [*HEADER, "x"]}, r"4 column\(s\) .* has 3 number"),
        ({"rows": [[*row, 0] for row in ROWS], "header": [*HEADER, "next_time"]}, "next_time does not look like"),
        ({"rows": [[row[0], *row[3:0:-1], *row[4:]] for row in ROWS]}, "the column token goes from 0 to 6"),
        ({"rows": ROWS, "header": [*HEADER[:5], "profit", "terminated"]}, "--columns reward=COLUMN"),
        ({"rows": []}, "a header but no rows"),
        ({"rows": [[*ROWS[0][:6], 0]]}, "has no step"),
    ],
)
def test_a_fault_in_a_table_is_named_with_its_line(tmp_path, table, says):
    with pytest.raises(BadInput, match=says):
        read(write_table(tmp_path / "log.csv", **table))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"rewards": None}, "no array called rewards"),
        ({"rewards": np.zeros(3)}, "rewards must hold numbers for each of"),
        ({"rewards": np.full(len(ROWS), np.nan)}, "index 0 has no finite reward"),
        ({"actions": np.full(len(ROWS), 7)}, "index 0 has the action 7"),
        ({"observations": np.zeros((len(ROWS), 2))}, "index 0 does not fit the environment"),
        ({"observations": np.array([None] * len(ROWS))}, "plain arrays"),
    ],
)
def test_a_fault_in_an_npz_is_named(tmp_path, change, says):
    np.savez(
        tmp_path / "log.npz", **{key: each for key, each in (as_arrays(ROWS) | change).items() if each is not None}
    )
    with pytest.raises(BadInput, match=says):
        read(tmp_path / "log.npz")


@pytest.mark.parametrize(("name", "says"), [("absent.csv", "is missing"), ("no/such-v0", "no Minari dataset")])
def test_a_missing_log_is_named(tmp_path, monkeypatch, name, says):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.raises(BadInput, match=says):
        read(name)


def test_a_log_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table_logs, "MOST_ROWS", 50)
    with pytest.raises(BadInput, match="limit of 50 lines"):
        read(write_table(tmp_path / "log.csv", ROWS))


def windows(log):
    """Each step's frame, with the frame after it or None."""
    finals, following = iter(log.final_frames.tolist()), [*log.frames.tolist(), None][1:]
    ends = zip(log.frames.tolist(), following, log.terminated, log.truncated, strict=True)
    return [(frame, None if ended else next(finals) if cut else after) for frame, after, ended, cut in ends]


@pytest.mark.parametrize("episodes", [1, 4, 9, 10, 30])
def test_what_is_held_out_and_what_is_learned_from_make_up_the_log(episodes):
    log = Transitions._make(map(np.array, expected(logged_rows(episodes, seed=1))))
    log = log._replace(terminated=log.terminated > 0, final_frames=log.final_frames.reshape(-1, 3))
    learned, held = log.split()
    assert sorted(windows(learned) + windows(held)) == sorted(windows(log))
    assert len(held.lengths) == episodes // 10 if episodes >= 10 else len(held.actions) == len(log.actions) // 10


@pytest.mark.parametrize(("history", "n_step"), [(1, 1), (3, 4)])
def test_a_filled_replay_is_one_that_was_given_each_step(tmp_path, history, n_step):
    log = read(write_table(tmp_path / "log.csv", ROWS))
    filled, added = (ReplayMemory(500, (3,), history, n_step, frame_dtype=np.float32, seed=0) for _ in range(2))
    filled.fill(*log)
    for step, (_, after) in enumerate(windows(log)):
        added.add(*(each[step : step + 1] for each in log[:5]), [after or [0, 0, 0]])
    np.testing.assert_equal(filled.sample(400), added.sample(400))
