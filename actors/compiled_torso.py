"""The small network's layers as one compiled loop. Its hidden layer has a single window."""

from collections.abc import Mapping
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import nn

from ..agent.arrays import FRAME_SHAPE, STACK_FRAMES, Array
from ..agent.cpu_inputs import centred_pixels
from ..agent.networks import QNetwork
from .lanes import LANES, add_product, load, store

# Each weight that is read serves this many observations.
_GROUP = 4


class Layer(NamedTuple):
    corners: Array
    """Where each window starts in the input."""
    window: Array
    """The places in a window, from its corner."""
    weights: Array
    """As (block of lanes, row, column, input channel, lane)."""
    biases: Array


class CompiledTorso:
    def __init__(self, network: QNetwork) -> None:
        self._input_scale = network.input_scale
        self._mean_frame = network.mean_frame.numpy()
        self._layers: dict[str, Layer] = {}
        side, channels = FRAME_SHAPE[0], STACK_FRAMES
        for name, module in network.torso.named_modules(prefix="torso"):
            if isinstance(module, nn.Conv2d):
                kernel, stride = module.kernel_size[0], module.stride[0]
                self._layers[name] = _layer(side, channels, kernel, stride, module.out_channels)
                side, channels = (side - kernel) // stride + 1, module.out_channels
            elif isinstance(module, nn.Linear):
                self._layers[name] = _layer(side, channels, side, 1, module.out_features)

    def load(self, state: Mapping[str, Array]) -> None:
        self._mean_frame[:] = state["mean_frame"]
        for name, layer in self._layers.items():
            weights = torch.from_numpy(layer.weights).permute(0, 4, 3, 1, 2)
            weights.copy_(torch.from_numpy(state[f"{name}.weight"]).float().view(weights.shape))
            layer.biases[:] = state[f"{name}.bias"]

    def hidden(self, pixels: Array) -> Array:
        count = len(pixels)
        if count % _GROUP:
            pixels = np.pad(pixels, [(0, -count % _GROUP), (0, 0), (0, 0)])
        layers = tuple(self._layers.values())
        return _torso(pixels, self._mean_frame, self._input_scale, layers)[:count]


def _layer(side: int, inputs: int, kernel: int, stride: int, outputs: int) -> Layer:
    places = np.arange(side * side * inputs, dtype=np.uint64).reshape(side, side, -1)
    starts = slice(0, side - kernel + 1, stride)
    return Layer(
        corners=places[starts, starts, 0].flatten(),
        window=places[:kernel, :kernel].flatten(),
        weights=np.zeros((outputs // LANES, kernel, kernel, inputs, LANES), np.float32),
        biases=np.zeros(outputs, np.float32),
    )


@numba.njit(cache=True, nogil=True)
def _torso(pixels: Array, mean_frame: Array, scale: float, layers: tuple[Layer, ...]) -> Array:
    hidden = np.empty((len(pixels), len(layers[-1].biases)), np.float32)
    no_shifts = np.zeros(_GROUP, np.int64)
    for first in range(0, len(pixels), _GROUP):
        x = centred_pixels(pixels[first : first + _GROUP], mean_frame, scale, no_shifts)
        x = _convolve(x, layers[0])
        for layer in layers[1:]:
            x = _convolve(np.maximum(x.ravel(), np.float32(0)).reshape(x.shape), layer)
        for n in range(_GROUP):
            for unit in range(x.shape[1]):
                hidden[first + n, unit] = x[n, unit]
    return hidden


@numba.njit(cache=True, nogil=True)
def _convolve(x: Array, layer: Layer) -> Array:
    """Inputs and outputs have a row for each observation of a group, with channels last."""
    corners, window, weights, biases = layer
    y = np.empty((_GROUP, len(corners) * len(biases)), np.float32)
    x0, x1, x2, x3, y0, y1, y2, y3 = x[0], x[1], x[2], x[3], y[0], y[1], y[2], y[3]
    for position, corner in enumerate(corners):
        for channel in range(0, len(biases), LANES):
            sum0 = sum1 = sum2 = sum3 = load(biases, channel)
            for k in range(len(window)):
                at, w = corner + window[k], load(weights, channel * len(window) + k * LANES)
                sum0, sum1 = add_product(sum0, x0[at], w), add_product(sum1, x1[at], w)
                sum2, sum3 = add_product(sum2, x2[at], w), add_product(sum3, x3[at], w)
            place = position * len(biases) + channel
            store(y0, place, sum0)
            store(y1, place, sum1)
            store(y2, place, sum2)
            store(y3, place, sum3)
    return y
