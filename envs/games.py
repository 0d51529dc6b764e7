"""What actors need from an environment: many games, stepped together."""

from typing import NamedTuple, Protocol

from ..agent.arrays import Array
from ..agent.spaces import Spaces


class Outcome(NamedTuple):
    """One step of each game. The frame is the one the action led to, also where a game ended."""

    frames: Array
    rewards: Array
    terminated: Array
    truncated: Array
    places: Array | None = None
    """For display only: the bytes (room, x, y) of each player, with y running downwards."""


class Games(Protocol):
    spaces: Spaces
    observations: Array
    """A stack of images has zeros before its game's first. Ended games have restarted."""

    def step(self, actions: Array) -> Outcome: ...
