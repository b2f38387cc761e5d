"""The replay, written the slow and obvious way: it keeps everything, and works each answer out from scratch."""

from typing import NamedTuple

import numpy as np


class Step(NamedTuple):
    frame: np.ndarray
    action: int
    reward: float
    terminated: bool
    truncated: bool
    final_frame: np.ndarray
    life_lost: bool


class Window(NamedTuple):
    obs: np.ndarray
    action: int
    total: float
    discount: float
    next_obs: np.ndarray


class ReferenceReplay:
    def __init__(self, capacity, history, n_step, discount, priority_exponent, num_envs):
        self.capacity, self.history, self.n_step, self.num_envs = capacity, history, n_step, num_envs
        self.discount, self.exponent = discount, priority_exponent
        self.steps = []  # by id
        self.priorities = {}  # of the sampleable ids
        self.measured = set()

    def add(self, *columns):
        self.steps += [Step(*row) for row in zip(*columns, strict=True)]
        oldest = max(0, len(self.steps) - self.capacity)
        sampleable = [
            id for id in range(oldest, len(self.steps)) if self.stack_ids(id)[0] >= oldest and self.window(id)
        ]
        self.measured &= set(sampleable)
        entry = max((self.priorities[id] for id in self.measured), default=1.0)
        self.priorities = {id: self.priorities.get(id, entry) for id in sampleable}

    def update_priorities(self, ids, losses):
        for id, loss in zip(ids, losses, strict=True):
            if id in self.priorities:
                self.priorities[id] = max(loss, 1e-8) ** self.exponent
                self.measured.add(id)

    def use_exponent(self, exponent):
        losses = {id: priority ** (1 / self.exponent) for id, priority in self.priorities.items()}
        self.priorities, self.exponent = {id: loss**exponent for id, loss in losses.items()}, exponent

    def stack_ids(self, id):
        ids = [id]
        while len(ids) < self.history and (earlier := ids[0] - self.num_envs) >= 0:
            if self.steps[earlier].terminated or self.steps[earlier].truncated:
                break
            ids.insert(0, earlier)
        return ids

    def stack(self, id):
        frames = [self.steps[each].frame for each in self.stack_ids(id)]
        return np.array([np.zeros_like(frames[0])] * (self.history - len(frames)) + frames)

    def window(self, id):
        """None while it is incomplete."""
        obs, action, total = self.stack(id), self.steps[id].action, 0.0
        for offset in range(self.n_step):
            here = id + offset * self.num_envs
            if here >= len(self.steps):
                return None
            step = self.steps[here]
            total += self.discount**offset * step.reward
            if step.terminated or step.life_lost:
                return Window(obs, action, total, 0.0, np.zeros_like(obs))
            if step.truncated:
                next_obs = np.array([*self.stack(here)[1:], step.final_frame])
                return Window(obs, action, total, self.discount ** (offset + 1), next_obs)
        end = id + self.n_step * self.num_envs
        return (
            Window(obs, action, total, self.discount**self.n_step, self.stack(end)) if end < len(self.steps) else None
        )

    def future(self, id, count):
        """Actions, rewards, stacks and the mask of the steps from `id` on."""
        actions, rewards, mask = np.zeros((3, count))
        stacks = np.zeros((count, *self.stack(id).shape))
        for offset in range(count):
            here = id + offset * self.num_envs
            step = self.steps[here]
            goes_on = not (step.terminated or step.life_lost or step.truncated)
            if goes_on and here + self.num_envs >= len(self.steps):
                break
            actions[offset], rewards[offset] = step.action, step.reward
            if step.terminated or step.life_lost:
                break
            stacks[offset] = self.stack(here + self.num_envs) if goes_on else [*self.stack(here)[1:], step.final_frame]
            mask[offset] = 1
            if not goes_on:
                break
        return [actions, rewards, stacks, mask]


def random_steps(generator, num_envs, count):
    """Arguments for `add`. Every frame is its own id, so a wrong frame cannot pass for the right one."""
    ending = generator.choice([0.02, 0.15])
    for first in range(0, count * num_envs, num_envs):
        frames = np.arange(first + 1, first + num_envs + 1, dtype=np.uint32).view(np.uint8).reshape(num_envs, 2, 2)
        terminated, truncated, life_lost = generator.random((3, num_envs)) < ending
        actions, rewards = generator.integers(18, size=num_envs), generator.integers(-3, 4, num_envs).astype(float)
        yield frames, actions, rewards, terminated, truncated, 255 - frames, life_lost
