"""Grid worlds, such as the 4 x 3 world of Russell and Norvig's textbook."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

WALL = "#"
EXIT_REWARDS = {"+": 1.0, "-": -1.0}
# Up, right, down and left, as (rows down, columns right).
MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)
SHOWN = {"action_names": ["up", "right", "down", "left"], "render_modes": ["rgb_array"]}
_COLOURS = {".": (245, 245, 245), WALL: (170, 170, 170), "+": (90, 190, 120), "-": (235, 110, 100)}
_PLAYER_COLOUR = 40, 90, 200


class GridWorld(gymnasium.Env[int, int]):
    """`rows` hold `.` for a free cell, `#` for a wall, and `+` and `-` for the exits.

    States number the cells row by row. A game starts in a random free cell, and a move slips to
    each side with probability `slip`.
    """

    metadata: ClassVar[dict[str, Any]] = {"gamma": 1.0, **SHOWN}  # type: ignore[misc]

    def __init__(self, rows: Sequence[str], move_reward: float = -0.04, slip: float = 0.1) -> None:
        self.rows, self._cells = list(rows), "".join(rows)
        if len(set(map(len, rows))) != 1 or not {"."} <= set(self._cells) <= set(".#+-"):
            raise ValueError("rows should be equally long, of . # + and -, with at least one .")
        self._move_reward, self._slip = move_reward, slip
        self.observation_space: Any = Discrete(len(self._cells))
        self.action_space: Any = Discrete(len(MOVES))
        self.P = [
            [self._outcomes(state, action) for action in range(len(MOVES))]
            for state in range(len(self._cells))
        ]
        self._starts = [state for state, cell in enumerate(self._cells) if cell == "."]
        self._state = self._starts[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._starts[self.np_random.integers(len(self._starts))]
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        outcomes = self.P[self._state][action]
        drawn = self.np_random.multinomial(1, [outcome[0] for outcome in outcomes]).argmax()
        _, self._state, reward, terminated = outcomes[drawn]
        return self._state, reward, terminated, False, {}

    def render(self) -> Any:
        pixels = np.array([_COLOURS[cell] for cell in self._cells], np.uint8)
        pixels[self._state] = _PLAYER_COLOUR
        return pixels.reshape(len(self.rows), -1, 3)

    def _outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """Each as (probability, next state, reward, whether the episode ends)."""
        if self._cells[state] != ".":
            return [(1.0, state, 0.0, True)]
        outcomes = []
        for turn, probability in (0, 1 - 2 * self._slip), (-1, self._slip), (1, self._slip):
            reached = self._moved(state, (action + turn) % len(MOVES))
            cell = self._cells[reached]
            reward = self._move_reward + EXIT_REWARDS.get(cell, 0)
            outcomes.append((probability, reached, reward, cell in EXIT_REWARDS))
        return outcomes

    def _moved(self, state: int, action: int) -> int:
        height, width = len(self.rows), len(self.rows[0])
        row, column = state // width + MOVES[action][0], state % width + MOVES[action][1]
        is_open = 0 <= row < height and 0 <= column < width and self.rows[row][column] != WALL
        return row * width + column if is_open else state


def grid4x3() -> gymnasium.Env[int, int]:
    return gymnasium.wrappers.TimeLimit(GridWorld(["...+", ".#.-", "...."]), 100)
