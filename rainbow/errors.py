"""The ways a command ends early. Each has a one-line message and an exit code."""

import difflib
from collections.abc import Iterable

ECHO_SECONDS = 0.3  # launchers pass a Ctrl-C on, so one press may arrive twice
ENDED_AT_ONCE = "ended by a second Ctrl-C, without saving; the same command continues from the last checkpoint"


class BadInput(ValueError):
    """A setting or file that cannot be used."""

    exit_code = 2


class DamagedFile(BadInput):
    """A stored file that is missing, foreign or fails its checksum."""


class RunFailure(RuntimeError):
    """The work stopped for a reason outside the settings: a full disk, a dead worker, a failed job."""

    exit_code = 1


class Diverged(RunFailure):
    """The loss or the weights stopped being finite."""

    exit_code = 3


class EnvFault(RunFailure):
    """A user's environment returned something that cannot be used."""


class Misfit(Exception):
    """What is wrong with something that an environment returned, and the remedy. Whoever catches it adds where."""


class EnvRaised(Exception):
    """Carries an environment's own exception past the handlers that are meant for ours."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. It was saved first, unless the message says otherwise."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error message that offers the nearest known word, or nothing if none is near."""
    bare = {each.lstrip("-"): each for each in known}  # the dashes that all flags share make none of them near
    nearest = difflib.get_close_matches(word.lstrip("-"), bare, n=1)
    return f"; did you mean {bare[nearest[0]]}?" if nearest else ""
