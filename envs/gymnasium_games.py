"""Many copies of a Gymnasium environment, stepped together."""

import weakref

import numpy as np

from ..agent.arrays import Array
from .adapter import Adapter
from .games import Outcome


class GymnasiumGames:
    def __init__(self, envs: list[Adapter], seeds: Array) -> None:
        self._envs = envs
        self.spaces = envs[0].spaces
        for adapter in envs:
            weakref.finalize(self, adapter.env.close)
        starts = [env.reset(int(seed))[0] for env, seed in zip(envs, seeds, strict=True)]
        self.observations: Array = np.stack(starts)

    def step(self, actions: Array) -> Outcome:
        steps = [env.step(action)[:4] for env, action in zip(self._envs, actions, strict=True)]
        self.observations, rewards, terminated, truncated = map(np.array, zip(*steps, strict=True))
        frames = self.observations.reshape(len(steps), -1, *self.spaces.frame_shape)[:, -1].copy()
        for game in np.flatnonzero(terminated | truncated):
            self.observations[game] = self._envs[game].reset()[0]
        return Outcome(frames, rewards, terminated, truncated & ~terminated)
