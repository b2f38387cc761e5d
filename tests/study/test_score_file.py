import pytest

from rainbow.errors import BadInput
from rainbow.study.scores.results import Selection, gather
from rainbow.study.scores.score_file import Mapping

HEADER = "variant,game,seed,score\n"
CLEAN = HEADER + "full,ms_pacman,1,1234.5\nfull,ms_pacman,2,1250\nmine,pong,1,-20.125\n"
EXPECTED = [("full", "ms_pacman", "1", 1234.5), ("full", "ms_pacman", "2", 1250), ("mine", "pong", "1", -20.125)]


@pytest.fixture
def read(tmp_path):
    def scores(data):
        (tmp_path / "scores.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return [
            (each.variant, each.game, each.seed, each.score)
            for each in gather([tmp_path / "scores.csv"], Selection(), Mapping()).results
        ]

    return scores


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1 234").replace("1250", "1.250"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("full", "ｆｕｌｌ\u200b", 1).replace("1250", "１２５０"),
        "```csv\n" + CLEAN.replace("mine", "\x1b[32mmine\x1b[0m") + "```\n",
        CLEAN.upper().replace("MINE", "mine"),
        CLEAN.replace("ms_pacman,1", "Ms. Pac-Man,01").replace("ms_pacman,2", "MsPacmanNoFrameskip-v4,2.0"),
        'sep=,\n"Final scores, March",,,\n\n' + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("1250", '"1,250"').replace("-", "−"),
        CLEAN.replace(",", " , ").replace("\n", ",\n"),
        CLEAN.replace("mine", HEADER + "# a second batch\nmine"),
        "note,score,seed,game,variant\nx,1234.5,1,ms_pacman,full\n,1.25E+03,2,ms_pacman,Full\n,-20.125,1,pong,mine",
    ],
)
def test_files_as_people_save_them(read, data):
    assert read(data) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "Full,Ms Pacman,02,7\n", r"line 5 repeats .*line 3"),
        ("variant;game;seed;score\na;pong;1;7\na;pong;2;1,234\n", r"line 3: the score 1,234 is ambiguous"),
        ("variant;game;seed;score\na;pong;1;1.234\n", r"line 2: the score 1.234 is ambiguous"),
        (CLEAN + 'a,pong,1,"7,5"\n', r"line 5 has a decimal comma, and .*line 2 a decimal point"),
        (CLEAN + "a,pong,1,7,5\n", "line 5 has more cells than the header"),
        (CLEAN + "a,pong,1,NaN\n", "line 5: the score must be a finite number"),
        (CLEAN + "a,pong,1,1e999\n", "line 5: the score must be a finite number"),
        (CLEAN + "a,pong,1,10²\n", "line 5: the score must be a finite number"),
        (CLEAN + "a,pong,1\n", "line 5 has no score"),
        ("variant,game,score\na,pong,1\n", "no column called seed; its columns are variant, game, score"),
        ("variant,game,seed,score,Score\n", "two columns called score"),
        (HEADER, "no scores"),
    ],
)
def test_a_bad_row_is_named(read, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(text)


def test_a_stray_full_stop_is_pointed_out(tmp_path):
    (tmp_path / "scores.csv").write_text(CLEAN + "mine.,pong,2,3\n")
    assert gather([tmp_path / "scores.csv"], Selection(), Mapping()).notes == ["'mine' and 'mine.' count as two names."]
