"""What earlier releases stored in a run folder, in today's form.

Each function is called where its file is read. Policy files and config.toml are upgraded by their own readers.
"""

import re
from typing import Any

import numpy as np

from rainbow.agent.policy_file import upgraded_weights
from rainbow.archive import State
from rainbow.runs.records import Record
from rainbow.settings.config import EnvSettings
from rainbow.settings.facts import Facts, as_fact
from rainbow.settings.keywords import with_digests

_PID = re.compile(r"[._](pid|process_id)$")
_UNIX_TIME = re.compile(r"1[78]\d{8}|1\.[78]\d*e\+09")
_ADAM_STATE = ("first_moments", "second_moments", "adam_steps")


def upgraded_protocol(protocol: Record) -> Record:
    """With every rule of its kind of environment, and with digests for the texts of `env_kwargs`."""
    defaults = EnvSettings(game="any" if protocol.keys() & {"sticky_actions", "preprocessing"} else "").rules
    return with_digests(protocol | {name: value for name, value in defaults.items() if name not in protocol})


def upgraded_facts(stored: Facts) -> Facts:
    """Version 1 kept an environment's short texts, process ids and clock times."""
    attributes = {name: str(fact) for name, fact in stored.items() if "." in name}
    passing = [name for name, text in attributes.items() if _PID.search(name) or _UNIX_TIME.fullmatch(text)]
    current = stored | {name: as_fact(text) for name, text in attributes.items()}
    return {name: fact for name, fact in current.items() if name not in passing}


def upgraded_checkpoint(state: State, has_wrappers: bool) -> State:
    if "extras" not in state["learner"]:
        state = _checkpoint_of_version_2(state, has_wrappers)
    if "stacks" not in state:
        stacks = state["envs"].pop("stacks") if state["envs"] else None
        state |= {"stacks": stacks, "actions": None, "late_priorities": None}
        state["restarts"] = {"episode_steps": 0, "is_scored": True}  # for every environment
    return state


def _checkpoint_of_version_2(state: State, has_wrappers: bool) -> State:
    added: State = {"reset_at_update": 0, "refill_rounds": 0, "reward_range": [0.0, 0.0], "backlog": []}
    state = added | state | {"learner": _upgraded_learner(state["learner"])}
    state["exploration"] = {"generator": state["exploration"], "repeating": [], "repeated": []}
    state["units"] = {"statistics": []}
    if has_wrappers:  # the best score counted their rewards, so no score from here on can be set beside it
        state["best_mean"] = None
    state["backlog"] = [each | {"weights": upgraded_weights(each["weights"])} for each in state["backlog"]]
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
