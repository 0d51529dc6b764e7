"""Catch: a task from pixels that is learned within a minute, for checking a set-up.

A ball falls down a 7 x 7 board, and the paddle in the bottom row moves left, stays or moves right.
A catch scores 1 and a miss -1. Random play averages -0.7.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from qfleet.core.spaces import FRAME_SHAPE, Array

CELLS = 7


class Catch(gymnasium.Env[Array, int]):
    def __init__(self) -> None:
        self.observation_space = Box(0, 255, FRAME_SHAPE, np.uint8)
        self.action_space: Any = Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self._row, self._column, self._paddle = 0, self.np_random.integers(CELLS), CELLS // 2
        return self._draw(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, Any]:
        self._row, self._paddle = self._row + 1, min(max(self._paddle + action - 1, 0), CELLS - 1)
        has_landed = self._row == CELLS - 1
        reward = has_landed * (1 if self._paddle == self._column else -1)
        return self._draw(), reward, has_landed, False, {}

    def _draw(self) -> Array:
        board, pixels = np.zeros((CELLS, CELLS), np.uint8), FRAME_SHAPE[0] // CELLS
        board[-1, self._paddle] = 64
        board[self._row, self._column] += 128
        return board.repeat(pixels, axis=0).repeat(pixels, axis=1)
