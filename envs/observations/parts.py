"""The role of each array in an observation, and how it is stored with nothing lost."""

import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from PIL import Image

from qfleet.core import Array, QfleetError
from qfleet.core.spaces import Part, Shape

from .states import Leaf, name_of

# Anything smaller is taken for a board, whose cells mean more as kinds than as shades.
SHORTEST_PICTURE_SIDE = 32
_SHORTEST_BOARD_SIDE, _MOST_BOARD_CELLS = 3, 1024
# A prime, so that the remainders also tell powers of two apart.
_MOST_CODES = 19
_LARGEST_IN_SINGLE = 2**24
MOST_WORDS, _WORD_BYTES = 32, 4
# All but the single spaces between words, so that the words still spell the whole text.
_WORD = re.compile(r"\w+|[^\w ]|(?<!\w) | (?!\w)")


def role_of(leaf: Leaf) -> Literal["picture", "board", "numbers", "words"]:
    shape = leaf.space.shape or ()
    if leaf.is_text or len(shape) < 2:
        return "words" if leaf.is_text else "numbers"
    sides = shape[-3:-1] if _is_channels_last(shape) else shape[-2:]
    is_picture = min(sides) >= SHORTEST_PICTURE_SIDE
    if min(sides) < _SHORTEST_BOARD_SIDE or (
        _is_of_features(leaf.space) and not (is_picture and max(sides) <= 2 * min(sides))
    ):
        return "numbers"
    return "picture" if is_picture or math.prod(sides) > _MOST_BOARD_CELLS else "board"


def part_of(leaf: Leaf, sample: Any, largest_side: int) -> tuple[Part, Callable[[Any], Array]]:
    """The part, and what makes it from the leaf's value.

    A wrapper may have changed the type and not the space, so that of a real `sample` counts too.
    """
    name, space, role = ".".join(map(str, leaf.path)), leaf.space, role_of(leaf)
    if role == "words":
        return Part(name, role, (MOST_WORDS, _WORD_BYTES), "uint8"), _words
    if role == "numbers" and isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Part(name, role, (spaces.flatdim(space),), "float32"), partial(_one_hot, space)
    shape, declared, given = space.shape or (1,), np.dtype(space.dtype), np.asarray(sample).dtype
    low, high = _bounds(space)
    is_whole = "f" not in (declared.kind, given.kind)
    is_large = max(-low, high) > _LARGEST_IN_SINGLE
    is_wide = declared == np.float64 or (is_large and not np.can_cast(given, np.float32))
    part = Part(name, role, shape, "float64" if is_wide else "float32")
    if role != "numbers":
        part = replace(part, is_channels_last=_is_channels_last(shape))
        if is_whole and 0 <= low <= high <= 255 and (role == "picture" or declared.itemsize == 1):
            part = replace(part, dtype="uint8")
    if role == "board" and is_whole and not is_wide:
        part = replace(part, codes=int(min(high - low + 1, _MOST_CODES)))
    checked = partial(_checked, space, part)
    shrink = math.ceil(max(part.sides) / largest_side)
    if role != "picture" or shrink == 1 or min(part.sides) < SHORTEST_PICTURE_SIDE:
        return part, checked
    shrunk = _shrunk(np.zeros(shape, part.dtype), part, shrink)
    small = replace(part, shape=shrunk.shape, shrink=shrink)
    return small, lambda value: _shrunk(checked(value), part, shrink)


def as_rgb(picture: Array, part: Part) -> Array:
    """For a person to see. Of a stack, the last is shown."""
    [planes] = part.channels_first(picture[None])
    planes = planes[-1:].repeat(3, axis=0) if len(planes) % 3 else planes[-3:]
    if planes.dtype != np.uint8:
        planes = 255 * (planes - planes.min()) / (np.ptp(planes) or 1)
    return np.asarray(np.moveaxis(planes, 0, 2), np.uint8)


def _is_of_features(space: spaces.Space[Any]) -> bool:
    """The rows of a window or a stack of vectors have no one finite range, as cells would."""
    if not isinstance(space, spaces.Box) or space.low.ndim != 2 or space.low.dtype.kind != "f":
        return False
    return not space.is_bounded() or bool(np.ptp(space.low) or np.ptp(space.high))


def _is_channels_last(shape: Shape) -> bool:
    """Two equal lengths are the sides, and otherwise the channels are at the shorter end."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return first == middle if middle in (first, last) else last <= first


def _bounds(space: spaces.Space[Any]) -> tuple[float, float]:
    if isinstance(space, spaces.MultiDiscrete):
        return float(space.start.min()), float((space.start + space.nvec).max() - 1)
    if isinstance(space, spaces.Box):
        return float(space.low.min()), float(space.high.max())
    return 0, 1


def _checked(space: spaces.Space[Any], part: Part, value: Any) -> Array:
    given = np.asarray(value)
    if given.shape != part.shape and given.squeeze().shape != np.empty(part.shape).squeeze().shape:
        raise QfleetError(f"an observation has the shape {given.shape}, in {name_of(space)}")
    stored = given.astype(part.dtype, copy=False)
    if part.dtype == "uint8" and stored is not given and (stored != given).any():
        raise QfleetError(f"an observation of {given.dtype} does not fit {name_of(space)}")
    return stored.reshape(part.shape)


def _one_hot(space: spaces.Discrete[Any] | spaces.MultiDiscrete, value: Any) -> Array:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    if not ((space.start <= np.asarray(value)) & (value < space.start + sizes)).all():
        raise QfleetError(f"the observation {value} is outside {name_of(space)}")
    return np.asarray(spaces.flatten(space, value), np.float32)


def _shrunk(picture: Array, part: Part, shrink: int) -> Array:
    planes = np.moveaxis(picture, -1, -3) if part.is_channels_last else picture
    dtype = np.uint8 if picture.dtype == np.uint8 else np.float32
    images = map(Image.fromarray, planes.reshape(-1, *part.sides).astype(dtype, copy=False))
    small = np.stack([np.asarray(image.reduce(shrink)) for image in images])
    small = small.reshape(*planes.shape[:-2], *small.shape[1:])
    return np.moveaxis(small, -3, -1) if part.is_channels_last else small


@lru_cache(maxsize=4096)
def _words(text: str) -> Array:
    """Each word's hash, so that no vocabulary is needed. The last stands for all that is left."""
    words = _WORD.findall(text)
    words[MOST_WORDS - 1 :] = filter(None, [" ".join(words[MOST_WORDS - 1 :])])
    hashes = (hashlib.blake2b(it.encode(), digest_size=_WORD_BYTES).digest() for it in words)
    padded = b"".join(hashes).ljust(MOST_WORDS * _WORD_BYTES, b"\0")
    return np.frombuffer(padded, np.uint8).reshape(MOST_WORDS, _WORD_BYTES)
