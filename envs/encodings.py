"""From a Gymnasium environment's own observations and actions to ours."""

import math
import textwrap
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

from qfleet.core import QfleetError
from qfleet.core.spaces import FRAME_SHAPE, Array, Kind

MOST_ACTIONS = 2**16
MOST_STATES = 2**20
HASHED_STATES = 2**16
LONGEST_VECTOR = 2**14
# Anything smaller is taken for a board, whose cells mean more as numbers than as shades of grey.
SHORTEST_IMAGE_SIDE = 32

_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Encoding(NamedTuple):
    kind: Kind
    size: int
    to_frame: Callable[[Any], Any]


def encoding_of(space: Space[Any], for_table: bool) -> Encoding:
    if not all(isinstance(part, _ARRAYS) for part in _parts(space)):
        raise QfleetError(
            f"observations of {_name(space)} are not supported: only numbers and arrays of them are"
        )
    if for_table or isinstance(space, spaces.Discrete):
        return _states(space)
    if isinstance(space, spaces.Box) and is_image(space):
        return _images(space)
    if (size := spaces.flatdim(space)) > LONGEST_VECTOR:
        raise QfleetError(
            f"observations of {_name(space)} are not supported: a vector has at most "
            f"{LONGEST_VECTOR:,} numbers, and an image has 1 or 3 channels, unstacked, "
            "within -1 to 255"
        )
    return Encoding("vector", size, lambda observation: spaces.flatten(space, observation))


def feature_encoding(
    features: Callable[[Any, int], Any], sample: Any, num_actions: int
) -> Encoding:
    def to_frame(observation: Any) -> Array:
        return np.array([np.ravel(features(observation, a)) for a in range(num_actions)], float)

    if (frame := to_frame(sample)).size > LONGEST_VECTOR:
        raise QfleetError(f"all actions together may have at most {LONGEST_VECTOR:,} features")
    return Encoding("features", frame.shape[1], to_frame)


def action_list(space: Space[Any]) -> list[Any]:
    """Every action of the environment. Ours are places in this list."""
    ranges = _ranges(space)
    if ranges is None or isinstance(space, spaces.Tuple | spaces.Dict):
        cause = "continuous" if isinstance(space, spaces.Box) else "not supported"
        raise QfleetError(
            f"actions of {_name(space)} are {cause}: Q-learning needs Discrete, MultiDiscrete or "
            "MultiBinary ones"
        )
    if math.prod(sizes := list(map(len, ranges))) > MOST_ACTIONS:
        raise QfleetError(f"{_name(space)} has more than {MOST_ACTIONS:,} actions")
    if isinstance(space, spaces.Discrete):
        return list(ranges[0])
    choices = np.array(list(np.ndindex(*sizes))) + [values.start for values in ranges]
    return list(choices.astype(space.dtype).reshape(-1, *space.shape or ()))


def count_states(space: Space[Any]) -> float:
    ranges = _ranges(space)
    return math.inf if ranges is None else math.prod(map(len, ranges))


def is_image(space: Space[Any]) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    shape = _channels_last(space.low).shape
    is_picture = len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) >= SHORTEST_IMAGE_SIDE
    # Within wider bounds, all that is really seen could be one shade of grey.
    return is_picture and bool(-1 <= float(space.low.min()) < float(space.high.max()) <= 255)


def _states(space: Space[Any]) -> Encoding:
    if count_states(space) <= MOST_STATES:
        ranges = _ranges(space) or []

        def number(observation: Any) -> int:
            state = 0
            for value, values in zip(_numbers(space, observation), ranges, strict=True):
                if value not in values:
                    raise QfleetError(f"the observation {observation} is outside {_name(space)}")
                state = state * len(values) + values.index(value)
            return state

        return Encoding("discrete", math.prod(map(len, ranges)), number)
    if isinstance(space, spaces.Discrete):
        raise QfleetError(f"{_name(space)} has more than {MOST_STATES:,} states")
    if any(np.dtype(part.dtype).kind == "f" for part in _parts(space)):
        raise QfleetError(
            f"a table needs observations of whole numbers, not {_name(space)}; "
            "choose the linear or mlp preset"
        )

    def hashed(observation: Any) -> int:
        return zlib.crc32(np.array(_numbers(space, observation), "<i8").data) % HASHED_STATES

    return Encoding("discrete", HASHED_STATES, hashed)


def _images(space: spaces.Box) -> Encoding:
    low, high = float(space.low.min()), float(space.high.max())

    if space == spaces.Box(0, 255, FRAME_SHAPE, np.uint8):
        return Encoding("image", 0, np.asarray)

    def to_frame(observation: Array) -> Array:
        levels = (np.asarray(observation, np.float32) - low) * (255 / (high - low))
        image = Image.fromarray(_channels_last(levels.round().clip(0, 255)).squeeze().astype("u1"))
        return np.asarray(image.convert("L").resize(FRAME_SHAPE, Image.Resampling.BOX))

    return Encoding("image", 0, to_frame)


def _channels_last(image: Array) -> Array:
    is_first = image.ndim == 3 and image.shape[0] in (1, 3)
    return np.moveaxis(image, 0, 2) if is_first else np.atleast_3d(image)


def _ranges(space: Space[Any]) -> list[range] | None:
    """The values that each number in the space can take, if they are listed."""
    ranges: list[range] = []
    for part in _parts(space):
        if isinstance(part, spaces.Discrete):
            ranges.append(range(part.start, part.start + part.n))
        elif isinstance(part, spaces.MultiDiscrete):
            ranges += map(range, part.start.ravel(), (part.start + part.nvec).ravel())
        elif isinstance(part, spaces.MultiBinary):
            ranges += [range(2)] * math.prod(part.shape)
        else:
            return None
    return ranges


def _parts(space: Space[Any]) -> Iterator[Space[Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for inner in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _parts(inner)
    else:
        yield space


def _numbers(space: Space[Any], value: Any) -> list[int]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [number for key, inner in members for number in _numbers(inner, value[key])]
    numbers: list[int] = np.ravel(value).tolist()
    return numbers


def _name(space: Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return f"Box({space.shape}, {space.dtype})"
    return textwrap.shorten(str(space), 100, placeholder=" ...")
