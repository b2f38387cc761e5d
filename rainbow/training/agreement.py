"""From a log alone no score can be measured. This is what can: how often the policy acts as the log does."""

import numpy as np

from rainbow.agent.policy import Policy
from rainbow.data.transitions import Transitions
from rainbow.runs.records import Record

_MOST_STEPS = 50_000
_VALUES_AT_ONCE = 1_000_000


def agreement(policy: Policy, held_out: Transitions) -> Record | None:
    """On steps that it did not learn from, beside always taking their commonest action."""
    if not (count := len(held_out.actions)):
        return None
    lengths, history = held_out.lengths, policy.header.network.history
    starts = np.repeat(lengths.cumsum() - lengths, lengths)
    steps, agreed = np.arange(0, count, -(-count // _MOST_STEPS)), 0
    for some in np.array_split(
        steps, min(len(steps), 1 + len(steps) * history * held_out.frames[0].size // _VALUES_AT_ONCE)
    ):
        rows = some[:, None] + np.arange(1 - history, 1)
        stacks = held_out.frames[rows.clip(min=0)]
        stacks[rows < starts[some, None]] = 0
        agreed += (policy.choose(stacks) == held_out.actions[some]).sum().item()
    commonest = np.bincount(held_out.actions[steps]).max().item()
    shares = {"share": agreed / len(steps), "share_of_the_commonest_action": commonest / len(steps)}
    return {"episodes": len(lengths), "steps": len(steps)} | shares
