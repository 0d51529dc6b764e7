"""Draws slots in proportion to their weights, in logarithmic time."""

import numba
import numpy as np

from qfleet.core import Array

# A node's children fill one cache line. A large tree's cost is its cache misses, so a batch also
# goes through it level by level, which lets them overlap.
FANOUT = 8


class SumTree:
    """The leaves come first. Node i of each later level is the sum of 8 nodes of the one before."""

    def __init__(self, capacity: int) -> None:
        level_starts, nodes = [0], capacity
        while nodes > 1:
            nodes = -(-nodes // FANOUT)
            level_starts.append(level_starts[-1] + FANOUT * nodes)
        self._level_starts = np.array(level_starts)
        self._nodes = np.zeros(level_starts[-1] + 1)

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    def get(self, slots: Array) -> Array:
        weights: Array = self._nodes[slots]
        return weights

    def set(self, slots: Array, weights: Array) -> None:
        self._nodes[slots] = weights
        _sum_upwards(self._nodes, self._level_starts, slots.copy())

    def find(self, masses: Array) -> Array:
        """For each mass up to `total`, the slot at which the running sum of weights passes it."""
        slots: Array = _descend(self._nodes, self._level_starts, masses.copy())
        return slots


@numba.njit(cache=True, nogil=True)
def _sum_upwards(nodes: Array, level_starts: Array, places: Array) -> None:
    for level in range(1, len(level_starts)):
        for i in range(len(places)):
            places[i] //= FANOUT
            # Summing afresh, rather than adding the change, lets no rounding error build up.
            first_child, total = level_starts[level - 1] + FANOUT * places[i], 0.0
            for child in range(FANOUT):
                total += nodes[first_child + child]
            nodes[level_starts[level] + places[i]] = total


@numba.njit(cache=True, nogil=True)
def _descend(nodes: Array, level_starts: Array, masses: Array) -> Array:
    places = np.zeros(len(masses), np.int64)
    for level in range(len(level_starts) - 2, -1, -1):
        for i in range(len(masses)):
            first_child = level_starts[level] + FANOUT * places[i]
            chosen, passed, running = 0, 0.0, 0.0
            for child in range(FANOUT):
                weight = nodes[first_child + child]
                # Rounding can leave a mass past the last weight; it must not end in an empty slot.
                if (weight > 0) & (running <= masses[i]):
                    chosen, passed = child, running
                running += weight
            places[i] = FANOUT * places[i] + chosen
            masses[i] -= passed
    return places
