"""What a run tells a user's callbacks, and what they ask of it in return."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rainbow.errors import BadInput


@dataclass(frozen=True)
class Event:
    kind: Literal["metrics", "evaluation", "checkpoint"]
    step: int
    values: dict[str, Any]


Callback = Callable[[Event], object]


class Callbacks:
    """Nothing that a callback does ends the run on the spot: the loop reads the outcome here, and saves first."""

    def __init__(self, callbacks: Iterable[Callback] = ()) -> None:
        listed = list(callbacks) if isinstance(callbacks, Iterable) else None
        if listed is None or not all(map(callable, listed)):
            raise BadInput("callbacks must be a list of functions, such as callbacks=[report]")
        self._callbacks = listed
        self.returned_false = False
        self.error: BaseException | None = None

    def send(self, event: Event) -> None:
        if self.error is not None:
            return
        try:
            answers = [callback(copy.deepcopy(event)) for callback in self._callbacks]
        except BaseException as error:
            self.error = error
        else:
            # A comparison of NumPy's numbers gives its own False. None, or a count of 0, is no answer.
            self.returned_false |= any(answer is False or answer is np.False_ for answer in answers)
