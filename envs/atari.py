"""Atari games under the `sticky` and `classic` protocols."""

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv

from qfleet.core import Array, Spaces
from qfleet.core.settings import AtariProtocol

from .vector import Envs, Outcome

FRAMES_PER_STEP = 4
MAX_FRAMES_PER_GAME = 108_000
STICKINESS = {"sticky": 0.25, "classic": 0.0}
MOST_NOOPS = {"sticky": 0, "classic": 30}


class AtariEnvs(Envs):
    def __init__(
        self, rom: str, protocol: AtariProtocol, seeds: Array, max_frames: int = MAX_FRAMES_PER_GAME
    ) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._max_frames = max_frames
        self._env = AtariVectorEnv(
            rom,
            len(seeds),
            num_threads=1,
            frameskip=FRAMES_PER_STEP,
            repeat_action_probability=STICKINESS[protocol],
            noop_max=MOST_NOOPS[protocol],
            reward_clipping=False,
            use_fire_reset=False,
            # At its own time limit the emulator returns a frame with an older one mixed in. So
            # its limit is out of reach, and `step` cuts the episode.
            max_num_frames_per_episode=2 * max_frames,
        )
        self.spaces = Spaces(num_actions=len(self._env.ale.get_action_set()))
        self.observations, info = self._env.reset(seed=seeds)
        self._lives: Array = info["lives"]

    def step(self, actions: Array) -> Outcome:
        self.observations, rewards, terminated, _, info = self._env.step(actions)
        frames = self.observations[:, -1].copy()
        out_of_time = info["episode_frame_number"] + FRAMES_PER_STEP > self._max_frames
        lost_lives = (info["lives"] < self._lives).nonzero()[0].tolist()
        if (ended := np.logical_or(terminated, out_of_time)).any():
            self.observations, info = self._env.reset(options={"reset_mask": ended})
        self._lives, truncated = info["lives"], out_of_time & ~terminated
        return Outcome(frames, rewards, terminated, truncated, lost_lives=lost_lives)
