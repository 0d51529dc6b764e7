"""What actors need from an environment: many games, stepped together."""

from typing import NamedTuple, Protocol

from ..agent.arrays import Array


class Outcome(NamedTuple):
    """One step of each game. The frame is the one the action led to, also where a game ended."""

    frames: Array
    rewards: Array
    terminated: Array
    truncated: Array


class Games(Protocol):
    num_actions: int
    observations: Array
    """Each game's last 4 frames, with zeros before its first. Ended games have restarted."""

    def step(self, actions: Array) -> Outcome: ...
