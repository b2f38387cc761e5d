"""Dispatch, and the one place where errors become a line and an exit code."""

import argparse
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import rainbow
from rainbow.cli import compare, evaluate, export, import_weights, play, plot, status, sweep, train
from rainbow.cli.last_resort import ending_at_a_second_ctrl_c
from rainbow.errors import BadInput, EnvRaised, Interrupted, RunFailure, suggestion

COMMANDS = {
    "train": train,
    "play": play,
    "evaluate": evaluate,
    "sweep": sweep,
    "status": status,
    "plot": plot,
    "compare": compare,
    "import": import_weights,
    "export": export,
}
_SYNONYMS = {"--out": "--run-dir", "--gamma": "--discount", "--lr": "--learning-rate", "--total-timesteps": "--steps"}
_FIRST_COMMANDS = """\
to start:
  rainbow play pong
  rainbow train --game pong --preset fast --steps 300k
  rainbow evaluate results/runs/pong/fast-full-seed1 --video pong.mp4

rainbow COMMAND --help explains a command."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)")  # so that -1e-4 is a value, not a flag

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    # Read by OpenMP and cuBLAS as they load. Threads that spin for long make two runs on shared cores crawl.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if "" not in sys.path:  # `--env MODULE:ID` finds a module here, as it does under `python -m rainbow`
        sys.path.append("")
    with suppress(AttributeError):  # β and ± must not stop a run whose log is not UTF-8
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with ending_at_a_second_ctrl_c():
            return _dispatch(arguments)
    except Interrupted as error:
        return _report(f"rainbow: {error}", error.exit_code)
    except KeyboardInterrupt:
        return _report("rainbow: stopped by SIGINT", 130)
    except BrokenPipeError:  # as under `| head`
        return 1
    except EnvRaised as carrier:
        traceback.print_exception(carrier.error)
        return 1
    except (BadInput, RunFailure, OSError) as error:
        return _report(f"rainbow: error: {error}", getattr(error, "exit_code", 1))
    finally:
        _drop_unwritable_output()


def _dispatch(arguments: Sequence[str] | None) -> int:
    parser = _Parser(prog="rainbow", description="Train, evaluate and compare Rainbow DQN agents.")
    parser.epilog, parser.formatter_class = _FIRST_COMMANDS, argparse.RawDescriptionHelpFormatter
    parser.add_argument("--version", action="version", version=f"rainbow {rainbow.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in COMMANDS.items():
        about, has_own_help = module.__doc__, module in (train, sweep)
        module.add_arguments(commands.add_parser(name, help=about, description=about, add_help=not has_own_help))
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        flags = commands.choices.get(options.command, parser)._option_string_actions
        word = unknown[0].split("=")[0]
        meant = _SYNONYMS[word] if _SYNONYMS.get(word) in flags else word
        raise BadInput(f"unknown argument {word!r}{suggestion(meant, flags)}")
    if options.command is None:
        parser.print_help()
        return 0
    COMMANDS[options.command].run(options)
    if options.command not in ("train", "sweep"):  # whose result is their folder, whoever still reads along
        sys.stdout.flush()
    return 0


def _drop_unwritable_output() -> None:
    """Or Python would try again on its way out, and turn any exit code into 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report(message: str, exit_code: int) -> int:
    with suppress(OSError):
        print(" ".join(message.splitlines()), file=sys.stderr)
    return exit_code
