"""`device_inputs` in one pass. On a CPU, PyTorch's version takes as long as the small network."""

import numba
import numpy as np
import torch
from torch import Tensor

from .arrays import FRAME_BYTES, STACK_FRAMES, Array


def cpu_inputs(pixels: Tensor, mean_frame: Tensor, scale: float, offsets: Tensor | None) -> Tensor:
    rolls = np.zeros(len(pixels), int) if offsets is None else offsets.numpy()
    return torch.from_numpy(_inputs(pixels.numpy(), mean_frame.numpy(), scale, rolls))


@numba.njit(cache=True, nogil=True)
def _inputs(pixels: Array, mean_frame: Array, scale: float, offsets: Array) -> Array:
    inputs = np.empty((len(pixels), FRAME_BYTES * STACK_FRAMES), np.float32)
    for n in range(len(pixels)):
        split = -offsets[n] % FRAME_BYTES
        _convert(pixels[n], mean_frame, scale, split, FRAME_BYTES, inputs[n])
        _convert(pixels[n], mean_frame, scale, 0, split, inputs[n, 4 * (FRAME_BYTES - split) :])
    return inputs


@numba.njit(cache=True, nogil=True)
def _convert(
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
