"""Convolutions on a CPU that compute each distinct window of a batch once.

Most of a game's screen looks the same in most observations. So a layer's values are a table with a
row for each distinct window, and a window of the next layer is a list of row numbers. Values and
gradients are those of a whole pass, but for the order of the sums.
"""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from qfleet.core.spaces import FRAME_BYTES, FRAME_SHAPE, STACK_FRAMES, Array

from . import LANES, LARGEST_KERNEL, WORD_PIXELS, WindowShapes
from .tables import pooled, rows, summed

_FRAME_WORDS = FRAME_BYTES // WORD_PIXELS
_MIDDLE = 128
_FLAT_FRAME = np.full(FRAME_BYTES, _MIDDLE, np.float32)
_HASH_FACTORS = np.random.default_rng(0).integers(2**32, size=LARGEST_KERNEL**2 + 1, dtype="u4") | 1


class Windows(NamedTuple):
    first: Tensor
    """The inputs in the first layer's distinct windows, as (window, place, frame)."""
    later: list[Array]
    """Those of each later layer, as row numbers of the one before. The last are whole images."""

    def through(self, torso: nn.Module) -> Tensor:
        values, later = self.first, iter(self.later)
        for layer in torso.children():
            if isinstance(layer, nn.Conv2d):
                values = _convolved(layer, values, None if values is self.first else next(later))
            elif isinstance(layer, nn.MaxPool2d):
                values = pooled(values, next(later))
            elif isinstance(layer, nn.Flatten):
                values = layer(rows(values, next(later)).transpose(1, 2))
            else:
                values = layer(values)
        return values


def _convolved(layer: nn.Conv2d, table: Tensor, windows: Array | None) -> Tensor:
    """Without windows, the table holds their contents."""
    if windows is None or layer.stride[0] > 1 or layer.out_channels % LANES:
        contents = table if windows is None else rows(table, windows)
        weights = layer.weight.permute(0, 2, 3, 1).flatten(1)
        return functional.linear(contents.flatten(1), weights, layer.bias)
    # At a stride of 1 there are more windows than rows, so the rows are multiplied first.
    products = functional.linear(table, layer.weight.permute(2, 3, 0, 1).flatten(0, 2))
    sums = summed(products.view(len(table), windows.shape[1], layer.out_channels), windows)
    return sums if layer.bias is None else sums.add_(layer.bias)


def find_windows(
    windows: WindowShapes,
    pixels: Tensor,
    mean_frame: Tensor,
    scale: float,
    offsets: Tensor | None,
    is_background: bool,
) -> Windows:
    """Those of `scaled_pixels` with the same arguments."""
    rolls = np.zeros(len(pixels), int) if offsets is None else offsets.numpy()
    centring = pixels.contiguous().numpy(), mean_frame.numpy(), scale
    levels, mean, scale = foreground(*centring) if is_background else centring
    (corners, window), *layouts = _layouts(windows)
    words = _rolled_words(levels, rolls, bool(np.ptp(mean)))
    planes = np.arange(STACK_FRAMES + 1, dtype=np.uint32)[:, None] * _FRAME_WORDS
    # Of the last plane, which holds origins, one word is enough.
    key = (planes + window[::WORD_PIXELS] // WORD_PIXELS).ravel()[: len(window) + 1]
    numbers, table = _distinct(words, corners // WORD_PIXELS, key)
    first, later = _scaled(table, window, np.tile(mean, 2), scale), []
    for corners, window in layouts:
        numbers, table = _distinct(numbers, corners, window)
        later.append(table)
    return Windows(torch.from_numpy(first), [*later, numbers])


def foreground(pixels: Array, background: Array, scale: float) -> tuple[Array, Array, float]:
    """Other pixels, another mean and another scale, which give the same inputs.

    In these, all windows of the background are alike, wherever they are and however shifted.
    """
    return _half_differences(pixels, background.astype(np.int16)), _FLAT_FRAME, 2 * scale


def window_layout(side: int, channels: int, kernel: int, stride: int) -> tuple[Array, Array]:
    """Where each window of a square input starts, as (row, column), and its places from there."""
    places = np.arange(side * side * channels, dtype=np.uint32).reshape(side, side, channels)
    starts = slice(0, side - kernel + 1, stride)
    return places[starts, starts, 0].copy(), places[:kernel, :kernel].flatten()


@cache
def _layouts(windows: WindowShapes) -> list[tuple[Array, Array]]:
    layouts, side = [], FRAME_SHAPE[0]
    for kernel, stride in windows:
        corners, window = window_layout(side, 1, kernel, stride)
        layouts.append((corners.ravel(), window))
        side = len(corners)
    return layouts


@numba.njit(cache=True, nogil=True)
def _half_differences(pixels: Array, background: Array) -> Array:
    halves = np.empty_like(pixels)
    for n, frame in np.ndindex(len(pixels), STACK_FRAMES):
        source, target = pixels[n, frame], halves[n, frame]
        for p in range(FRAME_BYTES):
            target[p] = _MIDDLE + (np.int16(source[p] - background[p]) >> 1)
    return halves


@numba.njit(cache=True, nogil=True)
def _rolled_words(pixels: Array, offsets: Array, has_mean: bool) -> Array:
    """A plane for each frame. A last one says where in the mean frame each word came from."""
    words = np.empty((len(pixels), STACK_FRAMES + 1, _FRAME_WORDS), np.uint32)
    for n in range(len(pixels)):
        split = -offsets[n] % FRAME_BYTES
        for frame in range(STACK_FRAMES):
            rolled = words[n, frame].view(np.uint8)
            _copy(pixels[n, frame, split:], rolled)
            _copy(pixels[n, frame, :split], rolled[FRAME_BYTES - split :])
        for word in range(_FRAME_WORDS):
            origin = np.uint32(split + WORD_PIXELS * word) % np.uint32(FRAME_BYTES)
            words[n, STACK_FRAMES, word] = origin if has_mean else 0
    return words.reshape(len(pixels), (STACK_FRAMES + 1) * _FRAME_WORDS)


@numba.njit(cache=True, nogil=True)
def _copy(source: Array, target: Array) -> None:
    """Numba vectorises this loop, but not the assignment of a slice."""
    for i in range(len(source)):
        target[i] = source[i]


@numba.njit(cache=True, nogil=True)
def _distinct(grids: Array, corners: Array, window: Array) -> tuple[Array, Array]:
    """Each window's number, and a table of what each number stands for. A hash table finds them."""
    numbers = np.empty((len(grids), len(corners)), np.uint32)
    table = np.empty((numbers.size, len(window)), np.uint32)
    slots, count = np.full(2 * numbers.size, -1, np.int32), 0
    for n in range(len(grids)):
        for place, corner in enumerate(corners):
            digest = np.uint64(0)
            for k in range(len(window)):
                table[count, k] = word = grids[n, corner + window[k]]
                digest += np.uint64(word) * np.uint64(_HASH_FACTORS[k])
            slot = np.int64(np.uint32(digest + (digest >> np.uint64(32)))) * len(slots) >> 32
            while slots[slot] >= 0 and _differ(table, slots[slot], count):
                slot -= 1  # Below 0, this goes on from the end.
            if slots[slot] < 0:
                slots[slot], count = count, count + 1
            numbers[n, place] = slots[slot]
    return numbers, table[:count]


@numba.njit(cache=True, nogil=True, inline="always")
def _differ(table: Array, row: int, other_row: int) -> bool:
    bits = np.uint32(0)
    for k in range(table.shape[1]):
        bits |= table[row, k] ^ table[other_row, k]
    return bool(bits)


@numba.njit(cache=True, nogil=True)
def _scaled(table: Array, window: Array, mean_frame: Array, scale: float) -> Array:
    size, pixels, factor = len(window), table.view(np.uint8), np.float32(scale)
    inputs = np.empty((len(table), size, STACK_FRAMES), np.float32)
    for n in range(len(table)):
        for p in range(size):
            mean = mean_frame[table[n, -1] + window[p]]
            for frame in range(STACK_FRAMES):
                inputs[n, p, frame] = (np.float32(pixels[n, frame * size + p]) - mean) * factor
    return inputs
