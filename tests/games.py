"""Small Gymnasium environments. `--env tests.games:Catch-v0` finds them."""

import hashlib
import os
import random
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Catch(gymnasium.Env):
    """A ball falls down one of five columns: 1 if the paddle is under it, else −1. Random play scores −0.6."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(5)), 2
        return self.screen(), {}

    def step(self, action):
        self.paddle = min(4, max(0, self.paddle + action - 1))
        self.row += 1
        landed = self.row == 4
        return self.screen(), landed * (1.0 if self.paddle == self.column else -1.0), landed, False, {}

    def screen(self):
        cells = np.zeros((6, 6), np.uint8)
        cells[self.row, self.column], cells[4, self.paddle] = 255, 160
        return cells.repeat(15, 0).repeat(15, 1)[:84, :84]


class ColourCatch(Catch):
    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)

    def screen(self):
        return super().screen()[:, :, None] // np.uint8([1, 2, 3])


class Countdown(gymnasium.Env):
    """Lasts 1 or 40 steps, by a coin, and pays 5 a step."""

    observation_space = spaces.Box(0, 40, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.choice([1, 40])
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), 5.0, bool(self.left == 0), False, {}


class Unrepeatable(Countdown):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0] * np.float32(random.random()), {}


class Gated(Countdown):
    """After 100 steps it crawls, for as long as the file named by $GATE exists."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 100 and "GATE" in os.environ and Path(os.environ["GATE"]).exists():
            time.sleep(1)
        return super().step(action)


class Hanging(Countdown):
    """If $HANG says how, its 61st step in a run makes the file $HANG_SIGN and never ends."""

    steps = 0

    def step(self, action):
        self.steps += bool(os.environ.get("HANG")) and Path(os.environ["HANG_RUN"]).exists()
        while self.steps > 60 and (how := os.environ.get("HANG")):
            Path(os.environ["HANG_SIGN"]).touch()
            if how == "in C":
                hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
            with suppress(KeyboardInterrupt if how == "swallowing" else ()):
                time.sleep(1000)
        return super().step(action)


for game in (Catch, ColourCatch, Countdown, Unrepeatable, Gated, Hanging):
    gymnasium.register(f"{game.__name__}-v0", game)
