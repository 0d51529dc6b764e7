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
        self._atoms_by_head = settings.network.atoms_by_head(settings.heads)
        self._support, self._is_dueling = network.atoms.numpy(), settings.network.dueling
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
        outputs = _outputs(hidden, state["output.weight"], state["output.bias"])
        q = _heads(outputs, self._atoms_by_head, self._support, self._is_dueling)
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
def _outputs(hidden: Array, weights: Array, biases: Array) -> Array:
    features = np.maximum(hidden, np.float32(0))
    outputs = np.empty((len(hidden), len(biases)), np.float32)
    for i in range(len(biases)):
        for n in range(len(hidden)):
            total = biases[i]
            for unit in range(weights.shape[1]):
                total += features[n, unit] * weights[i, unit]
            outputs[n, i] = total
    return outputs


@numba.njit(cache=True, nogil=True, fastmath=True)
def _heads(
    outputs: Array, atoms_by_head: tuple[int, ...], support: Array, is_dueling: bool
) -> Array:
    rows = outputs.shape[1] // sum(atoms_by_head)
    values = np.empty((len(outputs), len(atoms_by_head), rows - is_dueling), np.float32)
    for n in range(len(outputs)):
        start = 0
        for head, atoms in enumerate(atoms_by_head):
            table = outputs[n, start : start + rows * atoms].reshape(rows, atoms)
            start += rows * atoms
            for atom in range(atoms * is_dueling):
                offset = table[0, atom] - table[1:, atom].mean()
                for row in range(1, rows):
                    table[row, atom] += offset
            for action, logits in enumerate(table[int(is_dueling) :]):
                values[n, head, action] = logits[0] if atoms == 1 else _mean(logits, support)
    return values


@numba.njit(cache=True, nogil=True, fastmath=True)
def _mean(logits: Array, support: Array) -> float:
    largest, mass, total = logits.max(), np.float32(0), np.float32(0)
    for atom in range(len(logits)):
        weight = np.exp(logits[atom] - largest)
        mass, total = mass + weight, total + weight * support[atom]
    return float(total / mass)
