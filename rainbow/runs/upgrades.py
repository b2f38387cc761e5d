"""What earlier releases stored in a run folder, in today's form.

Each function is called where its file is read. Policy files and config.toml are upgraded by their own readers.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from rainbow.agent.policy_file import EARLIER_DIGEST, upgraded_weights
from rainbow.archive import State
from rainbow.digests import digest
from rainbow.runs.records import Record
from rainbow.runs.scoring import OTHER_TEXTS
from rainbow.settings.config import EnvSettings
from rainbow.settings.fingerprint import Fingerprint, as_entry
from rainbow.settings.keywords import hidden, replace_texts, with_texts_hidden

_PID = re.compile(r"[._](pid|process_id)$")
_UNIX_TIME = re.compile(r"1[78]\d{8}|1\.[78]\d*e\+09")
_ADAM_STATE = ("first_moments", "second_moments", "adam_steps")


def upgraded_protocol(protocol: Record, trained_with: Callable[[], str], saved_as: str | None) -> Record:
    """With every rule of its kind of environment, and with no text of `env_kwargs`, or digest of one.

    `trained_with` gives the run's own `env_kwargs`.
    """
    defaults = EnvSettings(game="any" if protocol.keys() & {"sticky_actions", "preprocessing"} else "").rules
    protocol = protocol | {name: value for name, value in defaults.items() if name not in protocol}
    stored = protocol.get("env_kwargs", "")
    if stored != hidden(stored) and earlier_digests(stored) != earlier_digests(trained_with()):
        protocol[OTHER_TEXTS] = saved_as
    return with_texts_hidden(protocol)


def earlier_digests(env_kwargs: str) -> str:
    """Version 2 stored these in the place of the texts, also in the names of a sweep's folders."""
    return replace_texts(
        env_kwargs, lambda _, text: text if EARLIER_DIGEST.fullmatch(text) else f"sha256:{digest(text)[:16]}"
    )


def upgraded_fingerprint(stored: Fingerprint) -> Fingerprint:
    """Version 1 kept an environment's short texts, process ids and clock times."""
    attributes = {name: str(entry) for name, entry in stored.items() if "." in name}
    passing = [name for name, text in attributes.items() if _PID.search(name) or _UNIX_TIME.fullmatch(text)]
    current = stored | {name: as_entry(text) for name, text in attributes.items()}
    return {name: entry for name, entry in current.items() if name not in passing}


def upgraded_checkpoint(state: State, has_wrappers: bool) -> State:
    if "extras" not in state["learner"]:
        state = _checkpoint_of_version_2(state, has_wrappers)
    return state if "stacks" in state else _checkpoint_of_version_3(state)


def _checkpoint_of_version_3(state: State) -> State:
    stacks = state["envs"].pop("stacks") if state["envs"] else None
    state |= {"stacks": stacks, "actions": None, "late_priorities": None, "loops": None}
    state["restarts"] = {"episode_steps": 0, "is_scored": True}  # for every environment
    state["units"] = {
        "statistics": [np.pad(each, ((0, 2), (0, 0))) for each in state["units"]["statistics"]],
        "lengths": [0, 1],  # as if they differed, so that the rewards keep any offset that was learned
        "offsets": [0.0, 0.0],
        "bonuses": [0.0, 0.0, 0.0],
    }
    state["learner"] |= {name: upgraded_weights(state["learner"][name]) for name in ("online", "target")}
    state["backlog"] = [
        each | {"weights": upgraded_weights(each["weights"]), "loops": None} for each in state["backlog"]
    ]
    return state


def _checkpoint_of_version_2(state: State, has_wrappers: bool) -> State:
    added: State = {"reset_at_update": 0, "refill_rounds": 0, "reward_range": [0.0, 0.0], "backlog": []}
    state = added | state | {"learner": _upgraded_learner(state["learner"])}
    state["exploration"] = {"generator": state["exploration"], "repeating": [], "repeated": []}
    state["units"] = {"statistics": []}
    if has_wrappers:  # the best score counted their rewards, so no score from here on can be set beside it
        state["best_mean"] = None
    for episode in state["envs"]["games"] if state["envs"] else []:
        episode["env"].setdefault("reward_checksum", None)
    return state


def _upgraded_learner(learner: State) -> State:
    learner = {"seedings": 0} | learner
    learner["extras"] = learner.pop("objective", {})
    if "first_moments" in learner:  # with no count for each parameter, they all moved in every update
        learner.setdefault("adam_steps", dict.fromkeys(learner["first_moments"], np.array(learner["updates"], "f4")))
    for group in learner.keys() & {"online", "target", *_ADAM_STATE}:
        arrays: dict[str, Any] = upgraded_weights(learner[group])
        learner[group] = {re.sub(r"^objective\.", "extras.", name): array for name, array in arrays.items()}
    return learner
