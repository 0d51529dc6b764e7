"""Frames at half resolution, for the small network."""

import numba
import numpy as np

from .arrays import STACK_FRAMES, Array


@numba.njit(cache=True, nogil=True)
def halve(observations: Array) -> Array:
    """Means of 2 x 2 blocks, channels last. PyTorch takes four times as long over bytes."""
    halved = np.empty((len(observations), 42, 42, STACK_FRAMES), np.float32)
    for n, stack in enumerate(observations):
        for i in range(42):
            for j in range(42):
                for frame in range(STACK_FRAMES):
                    upper = np.int32(stack[frame, 2 * i, 2 * j]) + stack[frame, 2 * i, 2 * j + 1]
                    lower = np.int32(stack[frame, 2 * i + 1, 2 * j])
                    lower += stack[frame, 2 * i + 1, 2 * j + 1]
                    halved[n, i, j, frame] = np.float32(upper + lower) * np.float32(0.25)
    return halved
