"""Help for the commands that take every setting: one short page, and a page for each group of settings."""

import argparse
import re
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from rainbow.cli.flags import add_flag
from rainbow.settings.config import FIELDS, GROUPS, SWITCHES
from rainbow.settings.field import flag_name
from rainbow.settings.presets import presets_folder

_GROUPS = {str(group.__doc__).split()[0].lower(): group for group in GROUPS}
_WIDTH = 79
_NOTE = "Values in brackets are the paper preset's. Counts accept 1e5, 100k and 50M."


class _Help(argparse.Action):
    def __call__(self, parser: Any, options: argparse.Namespace, topic: Any, flag: str | None = None) -> None:
        pages = [parser.format_help()] if topic in (None, "all") else []
        if topic:
            pages.append(_settings_page(parser, list(_GROUPS) if topic == "all" else [topic]))
        print("\n".join(pages), end="")
        parser.exit()


def add_layered_help(parser: argparse.ArgumentParser, examples: Mapping[str, str]) -> None:
    """Add `--help [GROUP|all]`. `examples` maps the command's arguments to what they do."""
    parser.add_argument(
        "-h",
        "--help",
        action=_Help,
        nargs="?",
        choices=[*_GROUPS, "all"],
        metavar="GROUP",
        help="this page, a group of settings, or all; see below",
    )
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    commands = {f"{parser.prog} {arguments}": purpose for arguments, purpose in examples.items()}
    parser.description = textwrap.fill(str(parser.description), _WIDTH) + "\n\n" + _table("examples", commands)
    switches = {f"--no-{flag_name(name)}": FIELDS[name].metadata["help"] for name in SWITCHES}
    more = f"{parser.prog} --help all lists every setting, and --help GROUP those of a group: {', '.join(_GROUPS)}."
    parser.epilog = "\n\n".join(
        [
            _table("Rainbow's six components, each with a switch to turn it off", switches),
            _table("presets", _preset_summaries()),
            f"{_NOTE}\n{textwrap.fill(more, _WIDTH)}",
        ]
    )


def _settings_page(parser: argparse.ArgumentParser, names: Collection[str]) -> str:
    """Those settings of the named groups that `parser` takes."""
    page = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False, epilog=_NOTE)
    for name in names:
        section = page.add_argument_group(_GROUPS[name].__doc__)
        for field in fields(_GROUPS[name]):
            if f"--{flag_name(field.name)}" in parser._option_string_actions:
                add_flag(section, field)
    return page.format_help()


def _preset_summaries() -> dict[str, str]:
    """A preset's file opens with a comment. Its words up to the first colon or full stop are the summary."""
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(presets_folder().glob("*.toml"))}
    return {name: re.split(r"[:.]\s|\n", text.removeprefix("# "))[0] for name, text in texts.items()}


def _table(title: str, rows: Mapping[str, str]) -> str:
    column = max(map(len, rows)) + 4
    lines = [
        textwrap.fill(text, _WIDTH, initial_indent=f"  {name}".ljust(column), subsequent_indent=" " * column)
        for name, text in rows.items()
    ]
    return "\n".join([f"{title}:", *lines])
