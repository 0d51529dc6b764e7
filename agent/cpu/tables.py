"""Reads windows out of a table that has a row of channels for each distinct place."""

from typing import Any, cast

import numba
import numpy as np
import torch
from torch import Tensor

from qfleet.core.spaces import Array

from . import LANES
from .simd import add_product, load, maximum, spread, store


def rows(table: Tensor, windows: Array) -> Tensor:
    """`table[windows]`, as (window, place, channel)."""
    numbers = torch.from_numpy(windows.astype(np.int64))
    return table.index_select(0, numbers.flatten()).view(*windows.shape, table.shape[1])


def summed(table: Tensor, windows: Array) -> Tensor:
    """Of a table that is (row, place, channel), each window's sum over its places.

    The channels must be a multiple of `LANES`.
    """
    return cast(Tensor, _Summed.apply(table, windows))


def pooled(table: Tensor, windows: Array) -> Tensor:
    """The largest of each window's rows, as (window, channel)."""
    if table.shape[1] % LANES:
        return rows(table, windows).max(dim=1).values
    return cast(Tensor, _Pooled.apply(table, windows))


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, windows: Array) -> Tensor:
        context.shape, context.windows = table.shape, windows
        return torch.from_numpy(_sum_places(_array(table), windows))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        sums = torch.zeros(context.shape)
        _add_to_places(_array(gradient), context.windows, sums.numpy())
        return sums, None


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, windows: Array) -> Tensor:
        largest = torch.from_numpy(_largest(_array(table), windows))
        context.save_for_backward(table, largest)
        context.windows = windows
        return largest

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        table, largest = map(_array, context.saved_tensors)
        sums = torch.zeros(table.shape)
        _add_to_largest(_array(gradient).copy(), table, largest, context.windows, sums.numpy())
        return sums, None


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


@numba.njit(cache=True, nogil=True)
def _sum_places(table: Array, windows: Array) -> Array:
    _, places, channels = table.shape
    sums = np.empty((len(windows), channels), np.float32)
    for n in range(len(windows)):
        for channel in range(0, channels, LANES):
            total = spread(0)
            for place in range(places):
                at = (windows[n, place] * places + place) * channels + channel
                total = add_product(total, 1, load(table, at))
            store(sums, n * channels + channel, total)
    return sums


@numba.njit(cache=True, nogil=True)
def _add_to_places(values: Array, windows: Array, table: Array) -> None:
    _, places, channels = table.shape
    for n in range(len(windows)):
        for channel in range(0, channels, LANES):
            value = load(values, n * channels + channel)
            for place in range(places):
                at = (windows[n, place] * places + place) * channels + channel
                store(table, at, add_product(load(table, at), 1, value))


@numba.njit(cache=True, nogil=True)
def _largest(table: Array, windows: Array) -> Array:
    channels = table.shape[1]
    largest = np.empty((len(windows), channels), np.float32)
    for n in range(len(windows)):
        for channel in range(0, channels, LANES):
            best = load(table, windows[n, 0] * channels + channel)
            for place in range(1, windows.shape[1]):
                best = maximum(best, load(table, windows[n, place] * channels + channel))
            store(largest, n * channels + channel, best)
    return largest


@numba.njit(cache=True, nogil=True)
def _add_to_largest(
    values: Array, table: Array, largest: Array, windows: Array, sums: Array
) -> None:
    """Of equals, the first takes all. The values are used up."""
    for n, place in np.ndindex(windows.shape):
        number = windows[n, place]
        for channel in range(table.shape[1]):
            share = values[n, channel] * np.float32(table[number, channel] == largest[n, channel])
            sums[number, channel] += share
            values[n, channel] -= share
