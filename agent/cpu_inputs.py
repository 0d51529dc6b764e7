"""`device_inputs` in one pass. On a CPU, PyTorch's version takes as long as the small network."""

import numba
import numpy as np
import torch
from torch import Tensor

from .arrays import FRAME_BYTES, STACK_FRAMES, Array


def cpu_inputs(
    pixels: Tensor, mean_frame: Tensor, scale: float, offsets: Tensor | None, is_mixed: bool = False
) -> Tensor:
    rolls = np.zeros(len(pixels), int) if offsets is None else offsets.numpy()
    arguments = pixels.numpy(), mean_frame.numpy(), scale, rolls
    if is_mixed:
        return torch.from_numpy(_bfloat16_bits(*arguments)).view(torch.bfloat16)
    return torch.from_numpy(_centred_pixels(*arguments))


@numba.njit(cache=True, nogil=True)
def _bfloat16_bits(pixels: Array, mean_frame: Array, scale: float, offsets: Array) -> Array:
    """Rounds to nearest even, one observation at a time, while it is still in the cache."""
    halves = np.empty((len(pixels), FRAME_BYTES * STACK_FRAMES), np.uint16)
    for n in range(len(pixels)):
        one = _centred_pixels(pixels[n : n + 1], mean_frame, scale, offsets[n : n + 1])
        bits, out = one[0].view(np.uint32), halves[n]
        for p in range(len(bits)):
            out[p] = (bits[p] + 0x7FFF + (bits[p] >> 16 & 1)) >> 16
    return halves


@numba.njit(cache=True, nogil=True)
def _centred_pixels(pixels: Array, mean_frame: Array, scale: float, offsets: Array) -> Array:
    inputs = np.empty((len(pixels), FRAME_BYTES * STACK_FRAMES), np.float32)
    for n in range(len(pixels)):
        split = -offsets[n] % FRAME_BYTES
        centre_range(pixels[n], mean_frame, scale, split, FRAME_BYTES, inputs[n])
        centre_range(pixels[n], mean_frame, scale, 0, split, inputs[n, 4 * (FRAME_BYTES - split) :])
    return inputs


@numba.njit(cache=True, nogil=True)
def centre_range(
    stack: Array, mean_frame: Array, scale: float, start: int, stop: int, out: Array
) -> None:
    # Spelled out over contiguous rows, which is the form that the compiler vectorises.
    a, b, c, d = (
        stack[0][start:stop],
        stack[1][start:stop],
        stack[2][start:stop],
        stack[3][start:stop],
    )
    mean, factor = mean_frame[start:stop], np.float32(scale)
    for p in range(stop - start):
        out[4 * p] = (np.float32(a[p]) - mean[p]) * factor
        out[4 * p + 1] = (np.float32(b[p]) - mean[p]) * factor
        out[4 * p + 2] = (np.float32(c[p]) - mean[p]) * factor
        out[4 * p + 3] = (np.float32(d[p]) - mean[p]) * factor
