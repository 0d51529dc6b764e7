"""The context trees of the CTS density model (Bellemare et al. 2016).

Each of the 42 x 42 positions predicts its symbol with a tree of depth 4, whose levels look at the
neighbours to the left, above, above left and above right.
"""

import math

import numba
import numpy as np

from qfleet.core import Array

SIDE = 42
SYMBOLS = 8
DEPTH = 4
NODES_PER_POSITION = sum(SYMBOLS**depth for depth in range(DEPTH + 1))
PRIOR = 1 / SYMBOLS

# A node is one row: a count for each symbol, their sum, and the odds of "ask the deeper node".
# Counts are 64-bit floats, which are exact up to 2^53.
TOTAL, ODDS = SYMBOLS, SYMBOLS + 1
NODE_WIDTH = SYMBOLS + 2


class Band:
    """The trees of some lines of the frame. They share nothing with those of other lines."""

    def __init__(self, lines: range) -> None:
        self._lines = lines
        positions = len(lines) * SIDE
        # Nodes get a row of `_nodes` when first reached. Row 0 stands for "none yet". Both arrays
        # start as untouched zero pages, so memory grows only with the nodes in use.
        self._row_of_node = np.zeros((positions, NODES_PER_POSITION), np.int32)
        self._nodes = np.zeros((positions * NODES_PER_POSITION + 1, NODE_WIDTH))
        self._rows_used = 1
        self._first_id = lines.start * SIDE * NODES_PER_POSITION
        self.probabilities = np.empty((0, positions), np.float32)
        """Of each position in each frame of the last call, before it was learned."""

    def learn(self, padded: Array, frames_seen: int) -> Array:
        """Log-probabilities before and after learning, as (2, frame, line)."""
        ours = np.ascontiguousarray(padded[:, self._lines.start : self._lines.stop + 1])
        self.probabilities = np.empty((len(padded), len(self._row_of_node)), np.float32)
        logs, self._rows_used = _learn(
            ours, frames_seen, self._row_of_node, self._nodes, self._rows_used, self.probabilities
        )
        return logs

    def get_nodes(self) -> tuple[Array, Array]:
        """The ids, in the whole frame, of the nodes that have been touched, and their rows."""
        touched = np.flatnonzero(self._row_of_node)
        return self._first_id + touched, self._nodes[self._row_of_node.flat[touched]]

    def set_nodes(self, ids: Array, nodes: Array) -> None:
        bounds = self._first_id, self._first_id + self._row_of_node.size
        ours = slice(*np.searchsorted(ids, bounds))
        self._rows_used = len(nodes[ours]) + 1
        self._row_of_node.fill(0)
        self._row_of_node.flat[ids[ours] - self._first_id] = np.arange(1, self._rows_used)
        self._nodes[1 : self._rows_used] = nodes[ours]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _learn(
    padded: Array,
    frames_seen: int,
    row_of_node: Array,
    nodes: Array,
    rows_used: int,
    probabilities: Array,
) -> tuple[Array, int]:
    """Run frames through every tree.

    From one frame to the next, few positions change their symbol or context. So the five nodes on
    each position's path are held in flat arrays, where the arithmetic vectorises, and are swapped
    with `nodes` only on a change.
    """
    positions = len(row_of_node)
    pattern = np.full(positions, -1, np.int32)
    new_pattern = np.empty(positions, np.int32)
    path = np.zeros((DEPTH + 1, positions), np.int32)
    count, total, odds = np.zeros(path.shape), np.zeros(path.shape), np.zeros(path.shape)
    before, after = np.empty(positions), np.empty(positions)
    logs = np.empty((2, len(padded), positions // SIDE))

    def put_back(position: int) -> None:
        for depth in range(DEPTH + 1):
            row = path[depth, position]
            nodes[row, pattern[position] & 7] = count[depth, position]
            nodes[row, TOTAL] = total[depth, position]
            nodes[row, ODDS] = odds[depth, position]

    for frame in range(len(padded)):
        _read_patterns(padded[frame], new_pattern)
        for position in range(positions):
            if new_pattern[position] == pattern[position]:
                continue
            put_back(position)
            pattern[position] = new_pattern[position]
            node = 0
            for depth in range(DEPTH + 1):
                row = row_of_node[position, node]
                if row == 0:
                    row = row_of_node[position, node] = rows_used
                    rows_used += 1
                    nodes[row] = 0.0
                    nodes[row, ODDS] = 1.0
                path[depth, position] = row
                count[depth, position] = nodes[row, pattern[position] & 7]
                total[depth, position] = nodes[row, TOTAL]
                odds[depth, position] = nodes[row, ODDS]
                node = SYMBOLS * node + 1 + (pattern[position] >> 3 * (depth + 1) & 7)

        _learn_paths(count, total, odds, 1 / (frames_seen + frame + 2), before, after)
        for position in range(positions):
            probabilities[frame, position] = before[position]
        _sum_logs_by_line(before, logs[0, frame])
        _sum_logs_by_line(after, logs[1, frame])

    for position in range(positions):
        put_back(position)
    return logs, rows_used


@numba.njit(cache=True, nogil=True)
def _read_patterns(padded: Array, pattern: Array) -> None:
    """Pack each position's symbol and its four neighbours, three bits each."""
    for i in range(len(padded) - 1):
        above, here, out = padded[i], padded[i + 1], pattern[i * SIDE :]
        for j in range(SIDE):
            out[j] = (
                here[j + 1] | here[j] << 3 | above[j + 1] << 6 | above[j] << 9 | above[j + 2] << 12
            )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _learn_paths(
    count: Array, total: Array, odds: Array, switch_rate: float, before: Array, after: Array
) -> None:
    """Blend each path from leaf to root, learn the symbol, and blend again."""
    positions, n_symbol, n = len(before), count[DEPTH], total[DEPTH]
    for p in range(positions):
        before[p] = (n_symbol[p] + PRIOR) / (n[p] + 1)
        after[p] = (n_symbol[p] + 1 + PRIOR) / (n[p] + 2)
        n_symbol[p] += 1
        n[p] += 1
    for depth in range(DEPTH - 1, -1, -1):
        n_symbol, n, r = count[depth], total[depth], odds[depth]
        for p in range(positions):
            own, deeper = (n_symbol[p] + PRIOR) / (n[p] + 1), r[p] * before[p]
            before[p] = (own + deeper) / (1 + r[p])
            stay = (1 - switch_rate) * own + switch_rate * deeper
            descend = (1 - switch_rate) * deeper + switch_rate * own
            r[p] = descend / stay
            n_symbol[p] += 1
            n[p] += 1
            after[p] = ((n_symbol[p] + PRIOR) / (n[p] + 1) + r[p] * after[p]) / (1 + r[p])


@numba.njit(cache=True, nogil=True)
def _sum_logs_by_line(probabilities: Array, sums: Array) -> None:
    """One logarithm serves 14 factors: each exceeds 1e-18, so their product cannot underflow."""
    sums[:] = 0.0
    for start in range(0, len(probabilities), 14):
        product = 1.0
        for p in range(start, start + 14):
            product *= probabilities[p]
        sums[start // SIDE] += math.log(product)
