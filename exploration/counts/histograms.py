"""A density model for all but grey images: each number has a histogram of its own."""

from collections.abc import Mapping

import numba
import numpy as np
import torch
from torch.nn import functional

from qfleet.core import Array, Spaces

VECTOR_BINS = 129
_FINEST_SCALE = 0.01
_BINS_PER_E_FOLD = 4
_PATCHES_A_SIDE = 16


def to_bins(vectors: Array) -> Array:
    """Bins that widen with the distance from 0, so that they suit numbers of any scale."""
    places = np.rint(
        _BINS_PER_E_FOLD * np.arcsinh(vectors.reshape(len(vectors), -1) / _FINEST_SCALE)
    )
    bins: Array = (places + VECTOR_BINS // 2).clip(0, VECTOR_BINS - 1).astype(np.int64)
    return bins


def bins_of_parts(spaces: Spaces, frames: Array) -> Array:
    """A picture counts as the mean of each plane in each of a few hundred patches."""
    bins = []
    for part, array in zip(spaces.parts, spaces.split(frames, np), strict=True):
        if part.role == "picture":
            planes = torch.tensor(part.channels_first(array), dtype=torch.float32)
            array = functional.adaptive_avg_pool2d(planes, _PATCHES_A_SIDE).numpy()
        if part.role == "words" or part.codes:
            bins.append(array.reshape(len(array), -1).astype(np.int64) % VECTOR_BINS)
        else:
            bins.append(to_bins(array))
    return np.hstack(bins)


class Histograms:
    """rho(x) is the product over x's numbers of N / n, so that of one number gives exactly N.

    n starts at 1, or a model that had seen only one symbol would learn nothing from it.
    """

    def __init__(self, numbers: int, bins: int) -> None:
        self._counts = np.zeros((numbers, bins), np.int64)
        self.frames_seen = 0

    def update(self, symbols: Array) -> tuple[Array, Array]:
        """Learn the rows in order; return each one's log-probability just before and after."""
        if ((symbols < 0) | (symbols >= self._counts.shape[1])).any():
            raise ValueError(f"symbols should be from 0 to {self._counts.shape[1] - 1}")
        log_prob, log_recoding_prob = _learn(self._counts, symbols, self.frames_seen + 1)
        self.frames_seen += len(symbols)
        return log_prob, log_recoding_prob

    def get_state(self) -> dict[str, Array]:
        return {"counts": self._counts.copy()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        self._counts[:] = state["counts"]
        self.frames_seen = int(self._counts[0].sum())


@numba.njit(cache=True, nogil=True)
def _learn(counts: Array, symbols: Array, total: int) -> Array:
    log_probs = np.zeros((2, len(symbols)))
    for t in range(len(symbols)):
        for i in range(len(counts)):
            seen = counts[i, symbols[t, i]]
            log_probs[0, t] += np.log(seen / (total + t))
            log_probs[1, t] += np.log((seen + 1) / (total + t + 1))
            counts[i, symbols[t, i]] += 1
    return log_probs
