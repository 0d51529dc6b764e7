"""What actors need from an environment: many games, stepped together."""

from typing import NamedTuple, Protocol

import numpy as np

from qfleet.core.spaces import OBSERVATION_SHAPE, Array, Spaces


class Outcome(NamedTuple):
    """One step of each game. The frame is the one the action led to, also where a game ended."""

    frames: Array
    rewards: Array
    terminated: Array
    truncated: Array
    places: Array | None = None
    """For display only: the bytes (room, x, y) of each player, with y running downwards."""
    lost: Array | None = None
    """The games whose simulator has failed or has yet to start. They made no step."""

    def is_lost(self, i: int) -> bool:
        return self.lost is not None and bool(self.lost[i])


class Envs(Protocol):
    spaces: Spaces
    observations: Array
    """A stack of images has zeros before its game's first. Ended games have restarted."""

    def step(self, actions: Array) -> Outcome: ...

    def close(self) -> None:
        """Only games that hold more than memory have anything to do."""
        return


def stacked(frames: Array, stacks: Array | None = None) -> Array:
    """Stacks of images with these frames as their newest. An episode's first has zeros before."""
    if stacks is None:
        stacks = np.zeros((*frames.shape[:-2], *OBSERVATION_SHAPE), np.uint8)
    return np.concatenate([stacks[..., 1:, :, :], frames[..., None, :, :]], axis=-3)
