"""Pacman on a small grid. A dot scores 1 and being caught -10; eating every dot wins."""

from collections import deque
from functools import cache
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary

from qfleet.core import Array

from .grid import MOVES, SHOWN

type Cell = tuple[int, int]

WALLS, DOTS, PACMAN, GHOSTS = range(4)
CAUGHT_REWARD = -10.0
MOST_STEPS = 300
_PLANE_COLOURS = (30, 30, 160), (110, 110, 110), (255, 220, 0), (230, 40, 40)

SMALL_MAZE = ["#######", "#. G .#", "# # # #", "#  .  #", "# # # #", "#. P .#", "#######"]
LARGE_MAZE = [
    "###############",
    "#. .G. . .G. .#",
    "# ### ### ### #",
    "#. . . . . . .#",
    "# # ### ### # #",
    "#. . . . . . .#",
    "# ### ### ### #",
    "#. . . P . . .#",
    "###############",
]


def features(board: Array, action: int) -> list[float]:
    """Of the cell that the action leads to: a constant, the nearest dot, and ghosts nearby."""
    [pacman] = _cells(board[PACMAN])
    distances = _distances(board[WALLS].tobytes(), board.shape[2], _moved(board, pacman, action))
    to_dot = distances[board[DOTS] > 0].min(initial=np.inf)
    ghosts_nearby = np.count_nonzero(distances[board[GHOSTS] > 0] <= 1)
    return [1.0, 1 / (1 + to_dot), float(ghosts_nearby)]


class Pacman(gymnasium.Env[Array, int]):
    """The board has a plane each for walls, dots, Pacman and the ghosts, which wander at random."""

    metadata: ClassVar[dict[str, Any]] = {"gamma": 0.9, "features": features, **SHOWN}  # type: ignore[misc]

    def __init__(self, maze: list[str]) -> None:
        self._start = np.array(
            [[[c == sign for c in row] for row in maze] for sign in "#.PG"], "i1"
        )
        self.observation_space: Any = MultiBinary(self._start.shape)
        self.action_space: Any = Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._board = self._start.copy()
        [self._pacman], self._ghosts = _cells(self._start[PACMAN]), _cells(self._start[GHOSTS])
        return self._draw(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._pacman = _moved(self._board, self._pacman, action)
        if self._pacman in self._ghosts:
            return self._draw(), CAUGHT_REWARD, True, False, {}
        eaten, self._board[DOTS, *self._pacman] = float(self._board[DOTS, *self._pacman]), 0
        if not self._board[DOTS].any():
            return self._draw(), eaten, True, False, {}
        self._ghosts = [self._wander(ghost) for ghost in self._ghosts]
        is_caught = self._pacman in self._ghosts
        return self._draw(), eaten + is_caught * CAUGHT_REWARD, is_caught, False, {}

    def render(self) -> Any:
        pixels = np.zeros((*self._board.shape[1:], 3), np.uint8)
        for plane, colour in zip(self._board, _PLANE_COLOURS, strict=True):
            pixels[plane > 0] = colour
        return pixels

    def _wander(self, ghost: Cell) -> Cell:
        ways = sorted(
            {_moved(self._board, ghost, action) for action in range(len(MOVES))} - {ghost}
        )
        return ways[self.np_random.integers(len(ways))]

    def _draw(self) -> Array:
        self._board[PACMAN:] = 0
        self._board[PACMAN, *self._pacman] = 1
        for ghost in self._ghosts:
            self._board[GHOSTS, *ghost] = 1
        return self._board.copy()


def pacman(maze: list[str]) -> gymnasium.Env[Array, int]:
    return gymnasium.wrappers.TimeLimit(Pacman(maze), MOST_STEPS)


def _cells(plane: Array) -> list[Cell]:
    return [(row, column) for row, column in np.argwhere(plane).tolist()]


def _moved(board: Array, cell: Cell, action: int) -> Cell:
    reached = cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]
    return cell if board[WALLS, *reached] else reached


@cache
def _distances(walls: bytes, width: int, start: Cell) -> Array:
    """The fewest moves from `start` to each cell."""
    board = np.frombuffer(walls, "i1").reshape(1, -1, width)
    distances = np.full(board.shape[1:], np.inf)
    distances[start], frontier = 0, deque([start])
    while frontier:
        cell = frontier.popleft()
        for reached in (_moved(board, cell, action) for action in range(len(MOVES))):
            if np.isinf(distances[reached]):
                distances[reached] = distances[cell] + 1
                frontier.append(reached)
    return distances
