"""From a Gymnasium environment's own observations to frames."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

from qfleet.core import QfleetError, Settings
from qfleet.core.spaces import FRAME_SHAPE, Array, Spaces

from .parts import SHORTEST_PICTURE_SIDE, part_of, role_of
from .states import Leaf, Numbering, count_states, leaves_of, name_of, numbers_of, state_key

MOST_STATES = 2**20
LONGEST_VECTOR = 2**14
MOST_FRAME_BYTES = 2**20
_SIMPLE_TABLE_ROWS = 2**16

_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Encoding(NamedTuple):
    spaces: Spaces
    """With no actions yet."""
    to_frame: Callable[[Any], Any]


def encoding_of(space: Space[Any], sample: Any, settings: Settings) -> Encoding:
    leaves, is_exact = list(leaves_of(space)), settings.observations == "exact"
    for leaf in leaves:
        if not (isinstance(leaf.space, _ARRAYS) or (leaf.is_text and is_exact)):
            raise QfleetError(
                f"observations of {name_of(leaf.space)} are not supported: only numbers, arrays of "
                f"them{' and text' * is_exact} are"
            )
    if settings.network.is_table or isinstance(space, spaces.Discrete):
        return _states(space, leaves, settings)
    return _exact(leaves, sample, settings.largest_side) if is_exact else _simple(space)


def feature_encoding(
    features: Callable[[Any, int], Any], sample: Any, num_actions: int
) -> Encoding:
    def to_frame(observation: Any) -> Array:
        return np.array([np.ravel(features(observation, a)) for a in range(num_actions)], float)

    if (frame := to_frame(sample)).size > LONGEST_VECTOR:
        raise QfleetError(f"all actions together may have at most {LONGEST_VECTOR:,} features")
    return Encoding(Spaces(0, "features", frame.shape[1]), to_frame)


def roles_in(space: Space[Any], settings: Settings) -> set[str]:
    if settings.observations == "exact":
        return set(map(role_of, leaves_of(space)))
    return {"picture" if _is_simple_picture(space) else "numbers"}


def _states(space: Space[Any], leaves: list[Leaf], settings: Settings) -> Encoding:
    if (count := count_states(space)) <= MOST_STATES:
        return Encoding(Spaces(0, "discrete", int(count)), Numbering(space))
    if settings.observations == "exact" and settings.network.is_table:
        seen = Spaces(0, "hashed", settings.network.table_rows)
        return Encoding(seen, partial(state_key, leaves))
    if isinstance(space, spaces.Discrete):
        raise QfleetError(f"{name_of(space)} has more than {MOST_STATES:,} states")
    if any(np.dtype(leaf.space.dtype).kind == "f" for leaf in leaves):
        raise QfleetError(f"a simple table needs whole numbers, not {name_of(space)}")

    def shared_row(observation: Any) -> int:
        numbers = np.array(numbers_of(leaves, observation), "<i8")
        return zlib.crc32(numbers.data) % _SIMPLE_TABLE_ROWS

    return Encoding(Spaces(0, "discrete", _SIMPLE_TABLE_ROWS), shared_row)


def _exact(leaves: list[Leaf], sample: Any, largest_side: int) -> Encoding:
    size = sum(spaces.flatdim(leaf.space) for leaf in leaves if role_of(leaf) == "numbers")
    _check_length(size)
    parts, makers = zip(*(part_of(it, it.of(sample), largest_side) for it in leaves), strict=True)

    def arrays(observation: Any) -> list[Array]:
        return [make(leaf.of(observation)) for leaf, make in zip(leaves, makers, strict=True)]

    def packed(observation: Any) -> Array:
        frame = np.zeros(seen.frame_shape, seen.frame_dtype)
        for place, array in zip(seen.split(frame, np), arrays(observation), strict=True):
            place[:] = array
        return frame

    is_plain = len(parts) == 1 and len(parts[0].shape) == 1
    if is_plain or (len(parts) > 1 and all(part.role == "numbers" for part in parts)):
        seen = Spaces(0, "vector", size, is_double=any(it.dtype == "float64" for it in parts))
        return Encoding(seen, lambda it: np.concatenate(arrays(it), axis=None))
    if [(it.sides, it.planes, it.dtype, it.shrink) for it in parts] == [
        (FRAME_SHAPE, 1, "uint8", 1)
    ]:
        return Encoding(Spaces(0), lambda it: arrays(it)[0].reshape(FRAME_SHAPE))
    if (seen := Spaces(0, "parts", parts=parts)).frame_bytes > MOST_FRAME_BYTES:
        raise QfleetError(
            f"an observation takes {seen.frame_bytes:,} bytes, and the most is "
            f"{MOST_FRAME_BYTES:,}; a lower --largest-side shrinks pictures more"
        )
    return Encoding(seen, packed)


def _simple(space: Space[Any]) -> Encoding:
    if not (isinstance(space, spaces.Box) and _is_simple_picture(space)):
        _check_length(size := spaces.flatdim(space))
        return Encoding(Spaces(0, "vector", size), partial(spaces.flatten, space))
    if space == spaces.Box(0, 255, FRAME_SHAPE, np.uint8):
        return Encoding(Spaces(0), np.asarray)
    low, high = float(space.low.min()), float(space.high.max())

    def grey(observation: Array) -> Array:
        levels = (np.asarray(observation, np.float32) - low) * (255 / (high - low))
        image = Image.fromarray(_channels_last(levels.round().clip(0, 255)).squeeze().astype("u1"))
        return np.asarray(image.convert("L").resize(FRAME_SHAPE, Image.Resampling.BOX))

    return Encoding(Spaces(0), grey)


def _is_simple_picture(space: Space[Any]) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    shape = _channels_last(space.low).shape
    is_picture = len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) >= SHORTEST_PICTURE_SIDE
    # Within wider bounds, all that is really seen could be one shade of grey.
    return is_picture and bool(-1 <= float(space.low.min()) < float(space.high.max()) <= 255)


def _channels_last(image: Array) -> Array:
    is_first = image.ndim == 3 and image.shape[0] in (1, 3)
    return np.moveaxis(image, 0, 2) if is_first else np.atleast_3d(image)


def _check_length(numbers: int) -> None:
    if numbers > LONGEST_VECTOR:
        raise QfleetError(
            f"an observation has {numbers:,} numbers that are no picture or board, and the most "
            f"is {LONGEST_VECTOR:,}"
        )
