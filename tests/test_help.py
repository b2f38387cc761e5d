import json
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from rainbow.cli.main import COMMANDS, main
from rainbow.settings.config import FIELDS, GROUPS, SWITCHES
from rainbow.settings.field import flag_name
from rainbow.settings.presets import presets
from tests.runs import VECTORS, flags
from tests.study.builders import write_scores


@pytest.fixture
def page(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def printed(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(arguments)
        return capsys.readouterr().out

    return printed


def unwrapped(text):
    return "".join(text.split())


def listed_settings(text):
    return {flag.replace("-", "_") for flag in re.findall(r"^  --([\w-]+)", text, re.MULTILINE)} & FIELDS.keys()


def examples(text):
    return [shlex.split(line) for line in re.findall(r"^  rainbow (.*?)(?:  |$)", text, re.MULTILINE)]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_explains_itself(page, name):
    assert unwrapped(COMMANDS[name].__doc__) in unwrapped(page(name, "--help"))


@pytest.mark.parametrize("name", ["train", "sweep"])
def test_the_first_page_is_short_and_has_the_switches_and_presets(page, name):
    text = page(name, "--help")
    assert len(text.splitlines()) <= 70 and max(map(len, text.splitlines())) <= 80
    assert [each for each in SWITCHES if f"\n  --no-{flag_name(each)} " not in text] == []
    assert [each for each in presets() if not re.search(rf"^  {each} +\w", text, re.MULTILINE)] == []
    assert re.search(r"^  paper +Rainbow as published$", text, re.MULTILINE)


def test_help_all_shows_every_setting_as_written(page):
    shown = unwrapped(page("train", "--help", "all"))
    assert [name for name, field in FIELDS.items() if unwrapped(field.metadata["help"]) not in shown] == []


def test_the_groups_that_the_first_page_names_each_list_their_own_settings(page):
    names = re.findall(r"\w+", page("train", "--help").rpartition("group:")[2])
    expected = [{field.name for field in fields(group)} for group in GROUPS]
    assert [listed_settings(page("train", "--help", name)) for name in names] == expected


def test_a_sweep_lists_only_the_settings_that_it_takes(page):
    assert FIELDS.keys() - listed_settings(page("sweep", "--help", "all")) == {"label"}


def test_an_unknown_group_is_refused_with_the_known_ones(refusal):
    assert "network" in refusal("train", "--help", "netwrk")


@pytest.mark.slow
def test_the_examples_work(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("train", *flags(VECTORS), "--run-dir", "RUN")
    Path("grid.toml").write_text('games = "pong"')
    training, sweeps = examples(page("train", "--help")), examples(page("sweep", "--help"))
    assert ["train", "--run-dir", "RUN"] in training and sweeps
    for arguments in training + sweeps:
        smaller = [] if "RUN" in arguments else ["--hidden-units", 8, "--replay-capacity", "1k", "--no-fast-path"]
        assert command(*arguments, *smaller, "--dry-run")


def test_the_first_commands_lead_from_one_to_the_next(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    playing, training, evaluation = examples(page("--help"))
    assert playing[1] in command(playing[0]) and evaluation[1] in command(*training, "--dry-run")


@pytest.mark.slow
def test_no_page_loads_anything_heavy():
    program = "import atexit, sys; from rainbow.cli.main import main; atexit.register(lambda: print(*sys.modules)); "
    program += "main(['train', '--help', 'all'])"
    words = set(
        subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True).split()
    )
    assert "argparse" in words and not words & {"torch", "numpy", "numba", "gymnasium", "av", "bs4"}


def test_compare_takes_the_variant_to_test_against(tmp_path, command):
    scores = write_scores(tmp_path / "scores.csv", a={"pong": [1, 2]}, b={"pong": [3, 4]})
    assert json.loads(command("compare", scores, "--against", "b", "--json"))["baseline"] == "b"


def test_compare_lists_no_two_flags_that_differ_by_a_plural(page):
    listed = set(re.findall(r"^  (--[\w-]+)", page("compare", "--help"), re.MULTILINE))
    assert {"--against", "--baselines"} <= listed and not listed & {f"{flag}s" for flag in listed}
