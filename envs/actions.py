"""An environment's actions as numbers from 0, and which of them it allows."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from qfleet.core import Array, QfleetError

from .observations.states import name_of, ranges_of

MOST_ACTIONS = 2**16
MASK_KEY = "action_mask"


def action_list(space: Space[Any]) -> list[Any]:
    """Every action of the environment. Ours are places in this list."""
    ranges = ranges_of(space)
    if ranges is None or isinstance(space, spaces.Tuple | spaces.Dict):
        cause = "continuous" if isinstance(space, spaces.Box) else "not supported"
        raise QfleetError(
            f"actions of {name_of(space)} are {cause}: Q-learning needs Discrete, MultiDiscrete or "
            "MultiBinary ones"
        )
    if math.prod(sizes := list(map(len, ranges))) > MOST_ACTIONS:
        raise QfleetError(f"{name_of(space)} has more than {MOST_ACTIONS:,} actions")
    if isinstance(space, spaces.Discrete):
        return list(ranges[0])
    choices = np.array(list(np.ndindex(*sizes))) + [values.start for values in ranges]
    return list(choices.astype(space.dtype).reshape(-1, *space.shape or ()))


def own_mask(observation: object, info: object) -> Any:
    for holder in info, observation:
        if isinstance(holder, Mapping) and holder.get(MASK_KEY) is not None:
            return holder[MASK_KEY]
    return None


def flat_mask(mask: Any, sizes: list[int]) -> Array:
    """Whether each action is allowed. Where an action is several choices, each may have a mask."""
    flags = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
    if flags.dtype.kind not in "biuf" or ((flags != 0) & (flags != 1)).any():
        raise QfleetError(f"an {MASK_KEY} should be 1 where an action is allowed, and otherwise 0")
    if len(sizes) > 1 and len(flags) == sum(sizes):
        flags = reduce(np.multiply.outer, np.split(flags, np.cumsum(sizes[:-1]))).ravel()
    if len(flags) != math.prod(sizes):
        raise QfleetError(
            f"the {MASK_KEY} has {len(flags):,} numbers, and there are {math.prod(sizes):,} actions"
        )
    return flags.astype(bool)
