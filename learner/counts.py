"""Pseudo-counts from the CTS density model (Bellemare et al. 2016).

Each of the 42 x 42 positions predicts its symbol with a context tree of depth 4, whose levels
look at the neighbours to the left, above, above left and above right.
"""

import math
from collections.abc import Mapping

import numba
import numpy as np

from ..agent.arrays import Array

SIDE = 42
POSITIONS = SIDE * SIDE
SYMBOLS = 8
DEPTH = 4
NODES_PER_POSITION = sum(SYMBOLS**depth for depth in range(DEPTH + 1))
PRIOR = 1 / SYMBOLS

# A node is one row: a count for each symbol, their sum, and the odds of "ask the deeper node".
# Counts are 64-bit floats, which are exact up to 2^53.
TOTAL, ODDS = SYMBOLS, SYMBOLS + 1
NODE_WIDTH = SYMBOLS + 2


def to_symbols(frames: Array) -> Array:
    """Average 84 x 84 grey frames over 2 x 2 blocks and keep the top 3 bits."""
    rows = frames[:, ::2].astype(np.uint16) + frames[:, 1::2]
    symbols: Array = ((rows[:, :, ::2] + rows[:, :, 1::2]) >> 7).astype(np.uint8)
    return symbols


def pseudo_count(log_prob: Array, log_recoding_prob: Array) -> Array:
    """N = rho (1 - rho') / (rho' - rho), in logarithms since rho itself underflows."""
    gain = log_recoding_prob - log_prob
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        return np.where(gain > 0, -np.expm1(log_recoding_prob) / np.expm1(gain), np.inf)


def exploration_bonus(count: Array, beta: float) -> Array:
    bonus: Array = beta / np.sqrt(count + 0.01)
    return bonus


class CTS:
    """A density model over frames of 42 x 42 symbols, each from 0 to 7."""

    def __init__(self) -> None:
        self.frames_seen = 0
        # Nodes get a row of `_nodes` when first reached. Row 0 stands for "none yet". Both arrays
        # start as untouched zero pages, so memory grows only with the nodes in use.
        self._row_of_node = np.zeros((POSITIONS, NODES_PER_POSITION), np.int32)
        self._nodes = np.zeros((POSITIONS * NODES_PER_POSITION + 1, NODE_WIDTH))
        self._rows_used = 1

    def update(self, frames: Array) -> tuple[Array, Array]:
        """Learn the frames in order; return each one's log-probability just before and after."""
        if frames.shape[1:] != (SIDE, SIDE) or ((frames < 0) | (frames >= SYMBOLS)).any():
            raise ValueError(f"CTS takes frames of {SIDE} x {SIDE} symbols from 0 to {SYMBOLS - 1}")
        padded = np.zeros((len(frames), SIDE + 1, SIDE + 2), np.uint8)
        padded[:, 1:, 1:-1] = frames
        log_prob, log_recoding_prob, self._rows_used = _learn(
            padded, self.frames_seen, self._row_of_node, self._nodes, self._rows_used
        )
        self.frames_seen += len(frames)
        return log_prob, log_recoding_prob

    def get_state(self) -> dict[str, Array]:
        touched = np.flatnonzero(self._row_of_node)
        return {
            "frames_seen": np.array([self.frames_seen]),
            "node_ids": touched.astype(np.int32),
            "nodes": self._nodes[self._row_of_node.flat[touched]],
        }

    def set_state(self, state: Mapping[str, Array]) -> None:
        self.frames_seen = int(state["frames_seen"][0])
        self._rows_used = len(state["nodes"]) + 1
        self._row_of_node.fill(0)
        self._row_of_node.flat[state["node_ids"]] = np.arange(1, self._rows_used)
        self._nodes[1 : self._rows_used] = state["nodes"]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _learn(
    padded: Array, frames_seen: int, row_of_node: Array, nodes: Array, rows_used: int
) -> tuple[Array, Array, int]:
    """Run frames through every tree.

    From one frame to the next, few positions change their symbol or context. So the five nodes on
    each position's path are held in flat arrays, where the arithmetic vectorises, and are swapped
    with `nodes` only on a change.
    """
    pattern = np.full(POSITIONS, -1, np.int32)
    new_pattern = np.empty(POSITIONS, np.int32)
    path = np.zeros((DEPTH + 1, POSITIONS), np.int32)
    count, total, odds = np.zeros(path.shape), np.zeros(path.shape), np.zeros(path.shape)
    before, after = np.empty(POSITIONS), np.empty(POSITIONS)
    log_prob, log_recoding_prob = np.empty(len(padded)), np.empty(len(padded))

    def put_back(position: int) -> None:
        for depth in range(DEPTH + 1):
            row = path[depth, position]
            nodes[row, pattern[position] & 7] = count[depth, position]
            nodes[row, TOTAL] = total[depth, position]
            nodes[row, ODDS] = odds[depth, position]

    for frame in range(len(padded)):
        _read_patterns(padded[frame], new_pattern)
        for position in range(POSITIONS):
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
        log_prob[frame], log_recoding_prob[frame] = _sum_of_logs(before), _sum_of_logs(after)

    for position in range(POSITIONS):
        put_back(position)
    return log_prob, log_recoding_prob, rows_used


@numba.njit(cache=True, nogil=True)
def _read_patterns(padded: Array, pattern: Array) -> None:
    """Pack each position's symbol and its four neighbours, three bits each."""
    for i in range(SIDE):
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
    n_symbol, n = count[DEPTH], total[DEPTH]
    for p in range(POSITIONS):
        before[p] = (n_symbol[p] + PRIOR) / (n[p] + 1)
        after[p] = (n_symbol[p] + 1 + PRIOR) / (n[p] + 2)
        n_symbol[p] += 1
        n[p] += 1
    for depth in range(DEPTH - 1, -1, -1):
        n_symbol, n, r = count[depth], total[depth], odds[depth]
        for p in range(POSITIONS):
            own, deeper = (n_symbol[p] + PRIOR) / (n[p] + 1), r[p] * before[p]
            before[p] = (own + deeper) / (1 + r[p])
            stay = (1 - switch_rate) * own + switch_rate * deeper
            descend = (1 - switch_rate) * deeper + switch_rate * own
            r[p] = descend / stay
            n_symbol[p] += 1
            n[p] += 1
            after[p] = ((n_symbol[p] + PRIOR) / (n[p] + 1) + r[p] * after[p]) / (1 + r[p])


@numba.njit(cache=True, nogil=True)
def _sum_of_logs(probabilities: Array) -> float:
    """One logarithm serves 14 factors: each exceeds 1e-18, so their product cannot underflow."""
    result = 0.0
    for start in range(0, POSITIONS, 14):
        product = 1.0
        for p in range(start, start + 14):
            product *= probabilities[p]
        result += math.log(product)
    return result
