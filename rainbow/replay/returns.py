"""The range that the returns in a replay span, for a value range that follows them."""

import numpy as np

from rainbow.jit import compiled
from rainbow.replay.windows import CUT_SHORT, ENDS_RETURN, VOID

SPANS = 32
RECENT_STEPS = 20_000


@compiled()
def usual_rewards(rewards: np.ndarray) -> tuple[float, float]:
    """The least and greatest reward that two of 32 equal spans reach. So a prize counts however rare, once it recurs,
    and a single disaster does not. If that leaves only 0, all rewards count."""
    spans = min(SPANS, len(rewards))
    lows, highs = np.empty(spans), np.empty(spans)
    for span in range(spans):
        low = high = rewards[span * len(rewards) // spans]
        for index in range(span * len(rewards) // spans, (span + 1) * len(rewards) // spans):
            low, high = min(low, rewards[index]), max(high, rewards[index])
        lows[span], highs[span] = low, high
    lows.sort()
    highs.sort()
    if spans < 3 or lows[1] == highs[-2] == 0:
        return lows[0], highs[-1]
    return lows[1], highs[-2]


@compiled()
def return_range(
    transitions: np.ndarray, added: int, num_envs: int, discount: float, offset: float
) -> tuple[float, float]:
    """From the least to the greatest of: 0, the usual rewards, and the discounted returns from each recent step on.

    An episode that was cut, or is still in play, goes on as the recent steps did on average. `offset` is taken off
    every reward.
    """
    capacity = len(transitions)
    held = min(added, capacity)
    least, most = usual_rewards(transitions["reward"][:held])
    recent = min(held, RECENT_STEPS)
    total, terminals, count = 0.0, 0, 0
    for step in range(added - recent, added):
        if transitions[step % capacity].ending == VOID:
            continue
        count += 1
        total += min(max(transitions[step % capacity].reward, least), most) - offset
        terminals += transitions[step % capacity].ending == ENDS_RETURN
    horizon = 1 / max(1 - discount * (1 - terminals / count), 1 / RECENT_STEPS)
    rest = total / count * horizon

    low, high = min(0.0, least - offset), max(0.0, most - offset)
    to_go = np.full(num_envs, rest)
    for step in range(added - 1, added - recent - 1, -1):
        transition, env = transitions[step % capacity], step % num_envs
        if transition.ending == VOID:
            continue
        ahead = 0.0 if transition.ending == ENDS_RETURN else rest if transition.ending == CUT_SHORT else to_go[env]
        to_go[env] = min(max(transition.reward, least), most) - offset + discount * ahead
        low, high = min(low, to_go[env]), max(high, to_go[env])
    return low, high
