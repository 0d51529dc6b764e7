"""Tasks with known answers, and simulators that misbehave. Tests copy this as a user's file."""

import os
import socket
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Guess(gymnasium.Env):
    """One step: see a coin, and call it."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)
    wrong, right = 0.0, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin = int(self.np_random.integers(2))
        return np.float32([self.coin]), {}

    def step(self, action):
        return np.float32([self.coin]), self.reward(action), True, False, {}

    def reward(self, action):
        return self.right if action == self.coin else self.wrong


class Large(Guess):
    wrong, right = 2e6, 3e6


class Tiny(Guess):
    right = 1e-6


class Gamble(Guess):
    """Action 0 pays 2. Action 1 has a mean of 10 and a median of 0."""

    outcomes: ClassVar = [100] + [0] * 9

    def reward(self, action):
        return self.np_random.choice(self.outcomes) if action else 2


class Trap(Gamble):
    """Action 1 has a mean of -5.5 and a median of 5."""

    outcomes: ClassVar = [-100] + [5] * 9


class Endless(Guess):
    """Pays 7 a step until a time limit, so its values are far beyond any return that is seen."""

    metadata: ClassVar = {"gamma": 0.9}

    def step(self, action):
        return np.float32([self.coin]), 7, False, self.np_random.random() < 0.3, {}


class Unpaid(Guess):
    right = 0.0


class Blind(Guess):
    def reset(self, **options):
        return 0 * super().reset(**options)[0], {}

    def step(self, action):
        return np.float32([0]), *super().step(action)[1:]


class Noisy(Guess):
    """Its observation is far from 0, and says nothing of the coin."""

    def reset(self, **options):
        super().reset(**options)
        return np.float32([50 + self.np_random.random()]), {}


class AlwaysRight(Guess):
    def step(self, action):
        return np.float32([self.coin]), action, True, False, {"depth": np.int8(7), "name": "x"}


def pole(scale):
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: scale * r)


def small_pole():
    return pole(2**-10)


def large_pole():
    return pole(2**10)


class Counted(Guess):
    """Leaves a file for as long as it is open."""

    def __init__(self):
        Path("open").mkdir(exist_ok=True)
        self.mark = Path("open", f"{os.getpid()}-{id(self)}")
        self.mark.touch()

    def close(self):
        self.mark.unlink()


class Flaky(Counted):
    """Each copy fails at its 50th step, in one of several ways."""

    steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        if self.steps == 50:
            if (way := self.np_random.integers(3)) == 0:
                raise ConnectionError("the link is down")
            observation, reward = (observation * np.nan, 0) if way == 1 else (observation, np.nan)
        return observation, reward, *rest


class Moody(Counted):
    """Slow to start, slow to step or hung, by the files that a test leaves for it."""

    def __init__(self):
        time.sleep(seconds_in("start-seconds"))
        super().__init__()

    def step(self, action):
        if Path("hang").exists():
            Path("hang").unlink()
            time.sleep(1000)
        time.sleep(seconds_in("step-seconds"))
        return super().step(action)


def seconds_in(name):
    return float(Path(name).read_text() or 0) if Path(name).exists() else 0


class Exclusive(Counted):
    def __init__(self):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind("simulator.sock")
        super().__init__()

    def close(self):
        self.socket.close()
        Path("simulator.sock").unlink()
        super().close()


class Usurper(Counted):
    """The copy that was reset last takes the one engine over."""

    owner = None

    def reset(self, **options):
        Usurper.owner = self
        return super().reset(**options)

    def step(self, action):
        assert Usurper.owner is self
        return super().step(action)


class SlowToClose(Counted):
    def close(self):
        time.sleep(seconds_in("close-seconds"))
        super().close()
