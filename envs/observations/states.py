"""Observations as the states of a table."""

import hashlib
import math
import textwrap
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from qfleet.core import QfleetError


class Leaf(NamedTuple):
    """A space that holds no others, and the keys that lead to it."""

    path: tuple[Any, ...]
    space: Space[Any]

    @property
    def is_text(self) -> bool:
        return np.dtype(self.space.dtype or object).kind == "U"

    def of(self, observation: Any) -> Any:
        return reduce(getitem, self.path, observation)


def leaves_of(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves_of(inner, (*path, key))
    else:
        yield Leaf(path, space)


def ranges_of(space: Space[Any]) -> list[range] | None:
    """The values that each number in the space can take, if they are listed."""
    ranges: list[range] = []
    for _, part in leaves_of(space):
        if isinstance(part, spaces.Discrete):
            ranges.append(range(part.start, part.start + part.n))
        elif isinstance(part, spaces.MultiDiscrete):
            ranges += map(range, part.start.ravel(), (part.start + part.nvec).ravel())
        elif isinstance(part, spaces.MultiBinary):
            ranges += [range(2)] * math.prod(part.shape)
        else:
            return None
    return ranges


def count_states(space: Space[Any]) -> float:
    ranges = ranges_of(space)
    return math.inf if ranges is None else math.prod(map(len, ranges))


def numbers_of(leaves: list[Leaf], observation: Any) -> list[Any]:
    return [number for leaf in leaves for number in np.ravel(leaf.of(observation)).tolist()]


class Numbering:
    """Counts through the states of a space whose values are listed."""

    def __init__(self, space: Space[Any]) -> None:
        self._space, self._leaves = space, list(leaves_of(space))
        self._ranges = ranges_of(space) or []

    def __call__(self, observation: Any) -> int:
        state = 0
        for value, values in zip(numbers_of(self._leaves, observation), self._ranges, strict=True):
            if value not in values:
                raise QfleetError(
                    f"the observation {observation} is outside {name_of(self._space)}"
                )
            state = state * len(values) + values.index(value)
        return state

    def own(self, state: int) -> int | list[int]:
        """The number, or the numbers, by which the environment knows a state."""
        places = np.unravel_index(state, list(map(len, self._ranges)))
        numbers = [values[place] for values, place in zip(self._ranges, places, strict=True)]
        return numbers[0] if isinstance(self._space, spaces.Discrete) else numbers


def state_key(leaves: list[Leaf], observation: Any) -> int:
    """63 bits. Among a million states, the chance that two share theirs is 1 in 20 million."""
    values = numbers_of(leaves, observation)
    if any(isinstance(it, float) and not it.is_integer() for it in values):
        raise QfleetError(
            "a table needs observations of whole numbers; choose the linear or mlp preset"
        )
    text = repr([it if isinstance(it, str) else int(it) for it in values])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def name_of(space: Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return f"Box({space.shape}, {space.dtype})"
    return textwrap.shorten(str(space), 100, placeholder=" ...")
