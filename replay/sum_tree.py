"""Draws slots in proportion to their weights, in logarithmic time."""

import numba
import numpy as np

from ..agent.arrays import Array


class SumTree:
    """Node i holds the sum of nodes 2i and 2i + 1. The root is node 1, and the leaves come last."""

    def __init__(self, capacity: int) -> None:
        self._first_leaf = 1 << (capacity - 1).bit_length()
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def get(self, slots: Array) -> Array:
        weights: Array = self._nodes[self._first_leaf + slots]
        return weights

    def set(self, slots: Array, weights: Array) -> None:
        _set(self._nodes, self._first_leaf + slots, weights.astype(np.float64))

    def find(self, masses: Array) -> Array:
        """For each mass up to `total`, the slot at which the running sum of weights passes it."""
        slots: Array = _find(self._nodes, masses) - self._first_leaf
        return slots


@numba.njit(cache=True, nogil=True)
def _set(nodes: Array, leaves: Array, weights: Array) -> None:
    for i, node in enumerate(leaves):
        nodes[node] = weights[i]
        while node > 1:
            node //= 2
            # Summing afresh, rather than adding the change, lets no rounding error build up.
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@numba.njit(cache=True, nogil=True)
def _find(nodes: Array, masses: Array) -> Array:
    leaves = np.empty(len(masses), np.int64)
    for i, mass in enumerate(masses):
        node = 1
        while 2 * node < len(nodes):
            node *= 2
            # Rounding can leave a mass past the last weight; it must not end in an empty slot.
            if mass >= nodes[node] and nodes[node + 1] > 0:
                mass -= nodes[node]
                node += 1
        leaves[i] = node
    return leaves
