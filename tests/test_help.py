from dataclasses import fields

import pytest

from rainbow.cli.main import COMMANDS, main
from rainbow.settings.config import GROUPS


def printed_help(capsys, name):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([name, "--help"])
    return capsys.readouterr().out


def unwrapped(text):
    return "".join(text.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_explains_itself(capsys, name):
    assert unwrapped(COMMANDS[name].__doc__) in unwrapped(printed_help(capsys, name))


def test_the_help_of_every_setting_is_shown_as_written(capsys):
    shown = unwrapped(printed_help(capsys, "train"))
    settings = [field for group in GROUPS for field in fields(group)]
    assert [field.name for field in settings if unwrapped(field.metadata["help"]) not in shown] == []
