"""Keeps a GPU and the emulators at work at the same time.

    device:   | act t | the updates of round t−1 ................................. | act t+1 | those of t …
    host:     | store t−1, wait | priorities of t−2 | sample for t | wait for the workers |
    workers:                    | one step of every environment ........................ |

The updates queue behind the acting on one stream, and nothing waits for them. The order is fixed, so a run repeats.
Against the serial engine, a round acts without the updates of the round before, and samples without their priorities.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from rainbow.agent.learner import UpdateResult
from rainbow.archive import State
from rainbow.backends.cuda.backend import CudaBackend, Moves
from rainbow.envs.stacks import first_stacks, have_ended
from rainbow.settings.config import Config
from rainbow.training.engines.feed import Feed, Update

_MOST_AT_ONCE = 32  # updates. A round with more starts them in groups, as their batches all need room at once
_ROUNDS_LOOKED_AT = 100


def updates_at_once(config: Config) -> int:
    """The most that are sampled before any of them is made."""
    return min(_MOST_AT_ONCE, -(-config.num_envs // config.update_period_steps) * config.updates_per_period)


def usual_moves(config: Config) -> Moves:
    """Those of the commonest round that has updates."""
    first_round = config.learning_starts // config.num_envs + 1
    steps = (config.num_envs * each for each in range(first_round, first_round + _ROUNDS_LOOKED_AT))
    made = (config.periods_until(step) * config.updates_per_period for step in steps)
    rounds = [range(before + 1, after + 1)[:_MOST_AT_ONCE] for before, after in pairwise(made) if after > before]
    moves = Counter(tuple(count % config.target_period_updates == 0 for count in each) for each in rounds)
    return max(moves, key=moves.__getitem__, default=(False,))


@dataclass
class Group:
    """Updates that are started together."""

    updates: list[Update] = field(default_factory=list)
    ids: list[np.ndarray] = field(default_factory=list)  # of each one's samples
    wait: Callable[[], list[UpdateResult[np.ndarray, float]]] | None = None  # while they are under way
    priorities: list[np.ndarray] = field(default_factory=list)  # once they have ended


class OverlappedEngine:
    _frames: np.ndarray  # the newest

    def __init__(self, backend: CudaBackend, feed: Feed, reset_learner: Callable[[], None]) -> None:
        self.backend, self.learner, self.feed = backend, backend.learner, feed
        self._reset_learner = reset_learner
        self._actions: Callable[[], np.ndarray] | None = None  # waits for them, if acting has started
        self._sampled, self._newest, self._earlier = Group(), Group(), Group()  # a group goes through them in turn

    def begin(self, frames: np.ndarray) -> None:
        self._go_on_from(first_stacks(frames, self.learner.online.settings.history), actions=None)

    def act(self) -> np.ndarray:
        return self._actions() if self._actions else self.backend.act(self.backend.stacks())

    def learn(self, due_steps: range) -> None:
        updates, size = self.feed.due_updates(due_steps, self.backend.redraw_noise), self.backend.slots
        self._set_earlier_priorities()
        for first in range(0, len(updates), size):
            if first:
                self._start_updates()
                self._set_earlier_priorities()
            self._sample(updates[first : first + size])

    def add(self, outcomes: np.ndarray) -> None:
        acted_on = self._frames
        self._frames, self._actions = self.backend.start_acting(outcomes["frame"], have_ended(outcomes))
        self._start_updates()
        # Only now, as these frames may take the place of some that the updates read.
        self.backend.offer_frames()
        self.feed.add(acted_on, outcomes)

    def finish(self) -> None:
        if self._sampled.updates:  # the environments failed in this round
            self._start_updates()
        self._set_earlier_priorities()
        self._wait_for(self._newest)
        self.backend.look_for_changed_parts()

    def state_dict(self) -> State:
        """The newest priorities are kept apart, as the next round samples without them."""
        newest = self._newest
        return self.feed.state_dict() | {
            "learner": self.learner.state_dict(),
            "stacks": self.backend.stacks(),
            "actions": self._actions() if self._actions else None,  # chosen before the newest updates
            "late_priorities": [np.concatenate(newest.ids), np.concatenate(newest.priorities)] if newest.ids else None,
        }

    def load_state_dict(self, state: State) -> None:
        self.feed.load_state_dict(state)
        self.backend.load_state_dict(state["learner"])
        if state["stacks"] is not None:
            self._go_on_from(state["stacks"], state["actions"])
        if state["late_priorities"] and state["has_replay"]:
            ids, priorities = state["late_priorities"]
            self._newest = Group(ids=[ids], priorities=[priorities])

    def _go_on_from(self, stacks: np.ndarray, actions: np.ndarray | None) -> None:
        self.backend.load_stacks(stacks)
        self._frames, self._actions = stacks[:, -1], None if actions is None else actions.copy

    def _sample(self, updates: list[Update]) -> None:
        self._sampled = Group(updates)
        for slot, update in enumerate(updates):
            batch, future = self.feed.sample(update, self.backend.stack_buffer(slot))
            self.backend.stage(slot, batch, future, update.lr_scale)
            self._sampled.ids.append(batch.ids)

    def _start_updates(self) -> None:
        """Where the host has work between two of them, they go in several stretches."""
        group, backend, units, first = self._sampled, self.backend, self.feed.units, 0
        self._sampled, self._newest, self._earlier = Group(), group, self._newest
        if not group.updates:
            return
        backend.send_batches()
        with self.learner.seeding.next():
            for end, update in enumerate(group.updates, 1):
                if units.is_due(update.earlier_updates):
                    units.fit(update.horizon)
                if end == len(group.updates) or update.resets or units.is_due(update.earlier_updates + 1):
                    backend.start_updates(range(first, end))
                    first = end
                if update.resets:
                    self._reset_learner()
        group.wait = backend.start_download(len(group.updates))

    def _wait_for(self, group: Group) -> None:
        if group.wait:
            results, group.wait = group.wait(), None
            for update, result in zip(group.updates, results, strict=True):
                self.feed.report(update, result)
            group.priorities = [result.priorities for result in results]

    def _set_earlier_priorities(self) -> None:
        group, self._earlier = self._earlier, Group()
        self._wait_for(group)
        if group.ids:
            self.feed.set_priorities(np.concatenate(group.ids), np.concatenate(group.priorities))
