"""A maze of nine rooms, seen one at a time, for testing exploration in minutes.

The only reward is 1, for reaching the far end, which random play all but never does in time.
"""

import numpy as np

from qfleet.core.spaces import FRAME_SHAPE, OBSERVATION_SHAPE, Array, Spaces
from qfleet.envs.vector import Envs, Outcome, stacked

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
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])

CELLS = np.array([list(line) for line in PLAN.split()])
[START] = np.argwhere(CELLS == "S")
_ROOMS_ACROSS = len(CELLS) // ROOM_CELLS
_SHADES = np.select([CELLS == "#", CELLS == "G"], [80, 160]).astype(np.uint8)
_PLAYER_SHADE = 255


def moved(cells: Array, actions: Array | int) -> Array:
    ahead = cells + MOVES[actions]
    return np.where((CELLS[*ahead.T] == "#")[:, None], cells, ahead)


class MazeEnvs(Envs):
    spaces = Spaces(num_actions=len(MOVES))

    def __init__(self, envs: int, most_steps: int = MOST_STEPS) -> None:
        self._most_steps = most_steps
        self._cells, self._steps = np.zeros((envs, 2), int), np.zeros(envs, int)
        self.observations: Array = np.zeros((envs, *OBSERVATION_SHAPE), np.uint8)
        self._restart(np.arange(envs))

    def step(self, actions: Array) -> Outcome:
        self._cells = moved(self._cells, actions)
        self._steps += 1
        frames = np.stack([_draw(cell) for cell in self._cells])
        self.observations = stacked(frames, self.observations)
        arrived, out_of_time = CELLS[*self._cells.T] == "G", self._steps >= self._most_steps
        (floor, wing), (y, x) = np.divmod(self._cells.T, ROOM_CELLS)
        places = np.stack([floor * _ROOMS_ACROSS + wing, x, y], axis=1).astype(np.uint8)
        self._restart(np.flatnonzero(arrived | out_of_time))
        return Outcome(frames, arrived.astype(int), arrived, out_of_time & ~arrived, places)

    def _restart(self, envs: Array) -> None:
        self._cells[envs], self._steps[envs] = START, 0
        self.observations[envs] = stacked(_draw(START))


def _draw(cell: Array) -> Array:
    top, left = cell - cell % ROOM_CELLS
    room = _SHADES[top : top + ROOM_CELLS, left : left + ROOM_CELLS].copy()
    room[*cell % ROOM_CELLS] = _PLAYER_SHADE
    return room.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
