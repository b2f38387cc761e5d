"""What is known of an environment before a run."""

import json
from typing import Any, NamedTuple

import numpy as np

from rainbow.envs.actions import as_numbers
from rainbow.layout import Layout
from rainbow.settings.fingerprint import Fingerprint
from rainbow.settings.names import name_key

_MOST_NAMES = 10  # in a message


class Spaces(NamedTuple):
    layout: Layout
    action_names: list[str]
    identity: Fingerprint | None = None  # a game's name is enough
    left_out: tuple[str, ...] = ()  # keys of the observations
    warnings: tuple[str, ...] = ()
    one_copy: bool = False  # no other can be open beside it
    shares_state: bool = False  # another can be open, but changes how it plays
    time_limit: float = 0  # in steps: 0 if it has none, and infinite if it does not say how long
    ends_soon: bool = False  # an episode ended within a trial
    stored: str = ""  # Gymnasium's own spaces, for a policy file
    action_words: tuple[str, ...] = ()  # what the environment calls its actions, if it says
    trial_ranges: tuple[tuple[float, float], ...] = ()  # of each number of a short Box, in a trial
    is_slow: bool = False  # so that each step is dear
    vector_copies: int | None = None  # if it is only a vector environment: how many it has, or 0 for any number
    is_a_loop: bool = False  # that vector environment steps scalar ones
    has_vector_form: bool = False  # beside its scalar one

    @property
    def action_count(self) -> int:
        return len(self.action_names)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.layout.frame_shape

    @property
    def frame_dtype(self) -> np.dtype:
        return self.layout.frame_dtype

    def action_indices(self, actions: list[Any], words: tuple[str, ...] = ()) -> list[int]:
        """Of own actions, or of words for them: the user's `words`, or else the environment's. −1 where none fits."""
        own = [json.loads(name) for name in self.action_names]
        indices: dict[Any, int] = {as_numbers(each) or each: index for index, each in enumerate(own)}
        if is_of_a_log := self.identity is None:  # it may lack some actions, so a word stands for its number
            indices |= {word: indices.get((number,), -1) for number, word in enumerate(words)}
        if not is_of_a_log and len(words := words or self.action_words) == len(own):
            indices |= {name_key(word): index for index, word in enumerate(words)}
        return [indices.get(as_numbers(each) or each, -1) for each in actions]

    def why_no_action(self, action: Any, words: tuple[str, ...]) -> str:
        def listed(names: Any) -> str:
            return ", ".join(names[:_MOST_NAMES]) + (", …" if len(names) > _MOST_NAMES else "")

        if not isinstance(action, str):
            return f"the action {json.dumps(action):.50}, and the environment's are {listed(self.action_names)}"
        known = f", which is not one of {listed(words)}" if (words := words or self.action_words) else ""
        count = f"the {self.action_count} actions" if self.identity is not None else "all actions"
        return f"the action {action!r:.50}{known}; name {count} in the environment's order, with --action-names"
