"""The convolutional Q-networks' forward pass, rewritten for acting.

Between two calls the emulator empties the CPU's caches, and each small PyTorch operation then costs
more than its arithmetic.
"""

import numba
import numpy as np
import safetensors.numpy
from torch import nn

from qfleet.agent.networks import QNetwork
from qfleet.core.spaces import FRAME_BYTES, STACK_FRAMES, Array

from .compiled_torso import CompiledTorso


class LeanPolicy:
    """Gives the values that `QNetwork` gives, once it has weights."""

    def __init__(self, network: QNetwork) -> None:
        settings = network.settings
        self._torso = CompiledTorso(network)
        self._heads, self._is_dueling = settings.heads, settings.network.dueling
        modules = network.named_modules()
        self._norms = [(name, it.eps) for name, it in modules if isinstance(it, nn.LayerNorm)]
        self._state: dict[str, Array] = {}

    def load_weights(self, encoded: bytes) -> None:
        self._state = safetensors.numpy.load(encoded)
        self._state["output.weight"] = self._state["output.weight"].astype(np.float32)
        self._torso.load(self._state)

    def head_values(self, observations: Array) -> Array:
        state, pixels = self._state, observations.reshape(-1, STACK_FRAMES, FRAME_BYTES)
        hidden = self._torso.hidden(pixels)
        for name, epsilon in self._norms:
            _normalize(hidden, epsilon, state[f"{name}.weight"], state[f"{name}.bias"])
        weights, biases = state["output.weight"], state["output.bias"]
        q = _heads(hidden, weights, biases, self._heads, self._is_dueling)
        return state["value_shift"] + state["value_scale"] * q if "value_scale" in state else q


@numba.njit(cache=True, nogil=True, fastmath=True)
def _normalize(rows: Array, epsilon: float, gains: Array, biases: Array) -> None:
    for row in rows:
        mean = np.float32(row.sum() / len(row))
        row -= mean
        factor = np.float32(1 / np.sqrt((row * row).sum() / len(row) + epsilon))
        for unit in range(len(row)):
            row[unit] = row[unit] * factor * gains[unit] + biases[unit]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _heads(hidden: Array, weights: Array, biases: Array, heads: int, is_dueling: bool) -> Array:
    first_action, width = int(is_dueling), len(biases) // heads
    values = np.empty((len(hidden), heads, width - first_action), np.float32)
    outputs = np.empty(width, np.float32)
    for n in range(len(hidden)):
        for head in range(heads):
            for i in range(width):
                row, total = weights[head * width + i], biases[head * width + i]
                for unit in range(len(row)):
                    total += max(hidden[n, unit], np.float32(0)) * row[unit]
                outputs[i] = total
            offset = outputs[0] - outputs[1:].mean() if is_dueling else 0
            for action in range(width - first_action):
                values[n, head, action] = outputs[first_action + action] + offset
    return values
