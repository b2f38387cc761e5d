"""A policy from a log alone knows only the log's actions, perhaps as words."""

import json

import numpy as np

from rainbow.agent.policy_file import PolicyHeader
from rainbow.envs.source import EnvSource
from rainbow.errors import BadInput


def action_indices(header: PolicyHeader, source: EnvSource) -> np.ndarray:
    """The environment's index for each action of the policy."""
    if not header.env.is_a_log:
        return np.arange(len(header.action_names))
    actions = [json.loads(name) for name in header.action_names]
    indices = source.spaces.action_indices(actions, source.action_words)
    if min(indices) < 0:
        cause = source.spaces.why_no_action(actions[np.argmin(indices)], source.action_words)
        raise BadInput(f"the policy's log has {cause}")
    return np.array(indices)
