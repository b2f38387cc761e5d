"""A flag for every setting, made from the fields of `Config`."""

import argparse
import tomllib
from collections.abc import Collection
from dataclasses import Field
from functools import cache
from pathlib import Path
from typing import Any

from rainbow.settings.config import FIELDS
from rainbow.settings.field import flag_name
from rainbow.settings.files import Layer, read_layer
from rainbow.settings.presets import presets_folder
from rainbow.settings.values import ALIASES


class _Setting(argparse.Action):
    """Gathers the settings that were given into `options.settings`. Of a repeated flag, the last wins."""

    def __call__(self, parser: Any, options: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        is_switch = self.nargs == 0
        options.settings = options.settings | {self.dest: not str(flag).startswith("--no-") if is_switch else value}


def add_setting_flags(parser: argparse.ArgumentParser, usual: Collection[str], leave_out: Collection[str] = ()) -> None:
    """Only the `usual` fields are listed in the parser's own help."""
    parser.set_defaults(settings={})
    for name in usual:
        add_flag(parser, FIELDS[name])
    parser.add_argument("--frames", action=_Setting, metavar="N", help="length in frames, instead of --steps")
    parser.add_argument("--minutes", action=_Setting, metavar="N", help="length in minutes on this machine, likewise")
    parser.add_argument("--config", type=Path, metavar="FILE", help="TOML settings: over the preset, under the flags")
    if "run_dir" not in leave_out:
        default = "results/runs/GAME/PRESET-VARIANT-seedN"
        parser.add_argument("--run-dir", action=_Setting, metavar="DIR", help=f"the run folder [{default}]")
    for name, field in FIELDS.items():
        if name not in usual and name not in leave_out:
            add_flag(parser, field).help = argparse.SUPPRESS


def add_flag(section: "argparse._ActionsContainer", field: Field) -> argparse.Action:
    name, about = flag_name(field.name), field.metadata
    explanation = about["help"].replace("%", "%%")  # argparse takes help for a format string
    default = _paper().get(field.name, field.default)
    options: dict[str, Any] = {"dest": field.name, "action": _Setting}
    if field.type is bool:
        aliases = [alias for alias, target in ALIASES.items() if target == field.name]
        short = [f"--no-{alias}" if default else f"--{alias}" for alias in aliases]
        shown = "on" if default else "off"
        return section.add_argument(
            f"--{name}", f"--no-{name}", *short, nargs=0, help=f"{explanation} [{shown}]", **options
        )
    shown = "" if default == "" else f" [{default}]"
    metavar = about["unit"] or "|".join(about["choices"])
    options |= {"nargs": "+"} if field.name in ("wrappers", "log_info", "columns", "action_names") else {}
    return section.add_argument(f"--{name}", metavar=metavar, help=explanation + shown, **options)


@cache
def _paper() -> Layer:
    """Without the reader of users' files, which is slow to import."""
    return tomllib.loads((presets_folder() / "paper.toml").read_text(encoding="utf-8"))


def given_layers(options: argparse.Namespace) -> list[Layer]:
    """The config file's settings, then the flags'."""
    from rainbow.runs.config_files import with_config_file

    return with_config_file(options.config, read_layer(options.settings))
