"""Carrying an exception from a user's environment to the user, from whichever process it was raised in."""

import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import cloudpickle

from rainbow.errors import EnvRaised, Misfit


@contextmanager
def users_code() -> Iterator[None]:
    try:
        yield
    except (EnvRaised, Misfit):  # from our own code within it
        raise
    except Exception as error:
        raise EnvRaised(error) from None


@contextmanager
def as_it_was_raised() -> Iterator[None]:
    try:
        yield
    except EnvRaised as carrier:
        raise carrier.error from carrier.error.__cause__


def pack_error(error: Exception) -> bytes:
    """For another process. An environment's traceback cannot be pickled, so it goes as a note."""
    if not isinstance(error, EnvRaised):
        return cloudpickle.dumps(error)
    try:
        copy = pickle.loads(cloudpickle.dumps(error.error))
    except Exception:  # not every exception survives that
        copy = RuntimeError(f"{type(error.error).__name__}: {error.error}")
    copy.add_note("It was raised in another process, at:\n" + "".join(traceback.format_tb(error.error.__traceback__)))
    return cloudpickle.dumps(EnvRaised(copy))
