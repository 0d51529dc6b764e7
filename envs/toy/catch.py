"""Catch: a task from pixels that is learned within a minute, for checking a set-up.

A ball falls down a 7 x 7 board, and the paddle in the bottom row moves left, stays or moves right.
A catch scores 1 and a miss -1. Random play averages -0.7.
"""

import numpy as np

from qfleet.core.spaces import FRAME_SHAPE, OBSERVATION_SHAPE, Array, Spaces
from qfleet.envs.vector import Envs, Outcome, stacked

CELLS = 7
CELL_PIXELS = FRAME_SHAPE[0] // CELLS


class CatchEnvs(Envs):
    spaces = Spaces(num_actions=3)

    def __init__(self, seeds: Array) -> None:
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._ball_row, self._ball_column, self._paddle = np.zeros((3, len(seeds)), int)
        self.observations: Array = np.zeros((len(seeds), *OBSERVATION_SHAPE), np.uint8)
        self._restart(np.ones(len(seeds), bool))

    def step(self, actions: Array) -> Outcome:
        self._paddle = np.clip(self._paddle + actions - 1, 0, CELLS - 1)
        self._ball_row += 1
        frames = self._draw()
        self.observations = stacked(frames, self.observations)
        landed = self._ball_row == CELLS - 1
        rewards = landed * np.where(self._paddle == self._ball_column, 1, -1)
        self._restart(landed)
        return Outcome(frames, rewards, landed, np.zeros_like(landed))

    def _restart(self, ended: Array) -> None:
        for i in np.flatnonzero(ended):
            self._ball_column[i] = self._generators[i].integers(CELLS)
        self._ball_row[ended], self._paddle[ended] = 0, CELLS // 2
        self.observations[ended] = stacked(self._draw()[ended])

    def _draw(self) -> Array:
        envs = np.arange(len(self._paddle))
        board = np.zeros((len(envs), CELLS, CELLS), np.uint8)
        board[envs, -1, self._paddle] = 64
        board[envs, self._ball_row, self._ball_column] += 128
        return board.repeat(CELL_PIXELS, axis=1).repeat(CELL_PIXELS, axis=2)
