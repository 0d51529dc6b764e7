"""What actors need: many environments, stepped together."""

from collections.abc import Container, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from qfleet.core.spaces import STACK_FRAMES, Array, Spaces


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
    masks: Array | None = None
    """The actions that are allowed from each frame, where any environment has a mask."""


class Envs(Protocol):
    spaces: Spaces
    observations: Array
    """A stack of images has zeros before its episode's first. After an end, a new one has begun."""
    masks: Array | None = None
    """The actions that are allowed now, as (environment, action), where any has a mask."""

    def step(self, actions: Array) -> Outcome: ...

    def take_infos(self) -> dict[str, list[float]]:
        """By key, the last number that each episode which has ended since had in its `info`."""
        return {}

    def close(self) -> None:
        """Only environments that hold more than memory have anything to do."""
        return


def stacked(frames: Array, stacks: Array | None = None, frame_axes: int = 2) -> Array:
    """Stacks with these frames as their newest. An episode's first has zeros before."""
    axis = frames.ndim - frame_axes
    newest = np.expand_dims(frames, axis)
    if stacks is None:
        stacks = np.zeros_like(newest).repeat(STACK_FRAMES, axis)
    return np.concatenate([stacks[(slice(None),) * axis + (slice(1, None),)], newest], axis)


def joined_masks(masks: list[Array | None]) -> Array | None:
    """As (environment, action), or None if none has a mask."""
    if not (given := [mask for mask in masks if mask is not None]):
        return None
    return np.array([np.ones_like(given[0]) if mask is None else mask for mask in masks])
