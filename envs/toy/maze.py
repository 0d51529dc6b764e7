"""A maze of nine rooms, seen one at a time, for testing exploration in minutes.

The only reward is 1, for reaching the far end, which random play all but never does in time.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from qfleet.core.spaces import FRAME_SHAPE, Array

from .grid import MOVES

PLAN = """
#####################
#S....##..#..##.....#
#.....##..#..##.###.#
#..#............#...#
#.....##.....##.....#
#.....##.....##.....#
###############.#####
###############.#####
#.....##.....##.....#
#.#.#.##.###.##..#..#
#.....##.....##..#..#
#.#.................#
#.....##.....##.....#
###.######.##########
###.######.##########
#.....##.....##.....#
#.....##.#.#.##.....#
#.###.##...........G#
#.....##.....##.....#
#.....##.....##.....#
#####################
"""
ROOM_CELLS = 7
CELL_PIXELS = FRAME_SHAPE[0] // ROOM_CELLS
MOST_STEPS = 100

CELLS = np.array([list(line) for line in PLAN.split()])
[START] = np.argwhere(CELLS == "S")
_ROOMS_ACROSS = len(CELLS) // ROOM_CELLS
_SHADES = np.select([CELLS == "#", CELLS == "G"], [80, 160]).astype(np.uint8)
_PLAYER_SHADE = 255


class Maze(gymnasium.Env[Array, int]):
    def __init__(self) -> None:
        self.observation_space = Box(0, 255, FRAME_SHAPE, np.uint8)
        self.action_space: Any = Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self.cell: tuple[int, int] = tuple(START.tolist())
        return self._see()

    def step(self, action: int) -> tuple[Array, float, bool, bool, Any]:
        ahead = self.cell[0] + MOVES[action][0], self.cell[1] + MOVES[action][1]
        self.cell = self.cell if CELLS[ahead] == "#" else ahead
        (frame, info), has_arrived = self._see(), CELLS[self.cell] == "G"
        return frame, float(has_arrived), has_arrived, False, info

    def _see(self) -> tuple[Array, Any]:
        (floor, y), (wing, x) = (divmod(it, ROOM_CELLS) for it in self.cell)
        room = _SHADES[floor * ROOM_CELLS :, wing * ROOM_CELLS :][:ROOM_CELLS, :ROOM_CELLS].copy()
        room[y, x] = _PLAYER_SHADE
        frame = room.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
        return frame, {"qfleet_place": (floor * _ROOMS_ACROSS + wing, x, y)}
