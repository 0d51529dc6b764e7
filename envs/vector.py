"""What actors need: many environments, stepped together."""

from collections.abc import Container, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from qfleet.core.spaces import OBSERVATION_SHAPE, Array, Spaces


class Outcome(NamedTuple):
    """One step of each. The frame is the one that the action led to, also at an episode's end."""

    frames: Array
    rewards: Array
    terminated: Array
    truncated: Array
    places: Mapping[int, bytes] = {}
    """For display only: the bytes (room, x, y) of each player, with y running downwards."""
    lost: Container[int] = ()
    """Those whose simulator has failed or has yet to start. They made no step."""
    lost_lives: Container[int] = ()
    """Those in which an Atari game took a life."""


class Envs(Protocol):
    spaces: Spaces
    observations: Array
    """A stack of images has zeros before its episode's first. After an end, a new one has begun."""

    def step(self, actions: Array) -> Outcome: ...

    def close(self) -> None:
        """Only environments that hold more than memory have anything to do."""
        return


def stacked(frames: Array, stacks: Array | None = None) -> Array:
    """Stacks of images with these frames as their newest. An episode's first has zeros before."""
    if stacks is None:
        stacks = np.zeros((*frames.shape[:-2], *OBSERVATION_SHAPE), np.uint8)
    return np.concatenate([stacks[..., 1:, :, :], frames[..., None, :, :]], axis=-3)
