"""The CTS density model (Bellemare et al. 2016)."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from qfleet.core import Array
from qfleet.core.errors import Damaged

from .context_trees import NODE_WIDTH, SIDE, SYMBOLS, Band


def to_symbols(frames: Array) -> Array:
    """Average 84 x 84 grey frames over 2 x 2 blocks and keep the top 3 bits."""
    rows = frames[:, ::2].astype(np.uint16) + frames[:, 1::2]
    symbols: Array = ((rows[:, :, ::2] + rows[:, :, 1::2]) >> 7).astype(np.uint8)
    return symbols


class CTS:
    """A density model over frames of 42 x 42 symbols, each from 0 to 7.

    Each thread takes a band of the frame. Their number changes no result and no saved state.
    """

    def __init__(self, threads: int = 1) -> None:
        self.frames_seen = 0
        edges = np.unique(np.linspace(0, SIDE, threads + 1, dtype=int))
        self._bands = [Band(range(top, bottom)) for top, bottom in pairwise(edges)]
        self._helpers = ThreadPoolExecutor(threads, "counts")

    def update(self, frames: Array) -> tuple[Array, Array]:
        """Learn the frames in order; return each one's log-probability just before and after."""
        if frames.shape[1:] != (SIDE, SIDE) or ((frames < 0) | (frames >= SYMBOLS)).any():
            raise ValueError(f"CTS takes frames of {SIDE} x {SIDE} symbols from 0 to {SYMBOLS - 1}")
        padded = np.zeros((len(frames), SIDE + 1, SIDE + 2), np.uint8)
        padded[:, 1:, 1:-1] = frames
        first, *others = self._bands
        helped = self._helpers.map(lambda band: band.learn(padded, self.frames_seen), others)
        by_line = np.concatenate([first.learn(padded, self.frames_seen), *helped], axis=2)
        self.frames_seen += len(frames)
        log_prob, log_recoding_prob = by_line.sum(axis=2)
        return log_prob, log_recoding_prob

    def last_probabilities(self, number: int) -> Array:
        """Each position's, in this frame of the last update, before the frame was learned."""
        return np.hstack([band.probabilities[number] for band in self._bands]).reshape(SIDE, SIDE)

    def get_state(self) -> dict[str, Array]:
        ids, nodes = zip(*(band.get_nodes() for band in self._bands), strict=True)
        return {
            "frames_seen": np.array([self.frames_seen]),
            "node_ids": np.concatenate(ids).astype(np.int32),
            "nodes": np.concatenate(nodes),
        }

    def set_state(self, state: Mapping[str, Array]) -> None:
        self.frames_seen = int(state["frames_seen"][0])
        ids = state["node_ids"].astype(np.int64)
        # The compiled loop checks no bounds, and a repeated node would leave it too few rows.
        if (np.diff(ids) <= 0).any() or state["nodes"].shape != (len(ids), NODE_WIDTH):
            raise Damaged("the saved count model", "its nodes are out of order")
        for band in self._bands:
            band.set_nodes(ids, state["nodes"])
