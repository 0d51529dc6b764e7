"""A convolutional torso that recomputes only the windows in which something has changed.

From one step to the next, most of a game's screen stays as it was, and so do the layers' values
there. The result is exactly that of a whole pass. The hidden layer has a single window.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import nn

from qfleet.agent.networks import QNetwork
from qfleet.core.spaces import FRAME_BYTES, FRAME_SHAPE, STACK_FRAMES, Array

from . import LANES, window_shape
from .simd import add_product, load, maximum, spread, store
from .windows import foreground, window_layout

_SIDE = FRAME_SHAPE[0]
# Each weight that is read serves this many windows.
_GROUP = 4


class Layer(NamedTuple):
    kernel: int
    stride: int
    corners: Array
    """Where each window starts in an environment's input, as (row, column)."""
    window: Array
    """The places in a window, from its corner."""
    weights: Array
    """As (block of lanes, row, column, input channel, lane). A pooling has none."""
    biases: Array


class CompiledTorso:
    def __init__(self, network: QNetwork) -> None:
        self._input_scale = network.input_scale
        self._has_background = network.has_background
        self._mean_frame = network.mean_frame.numpy()
        self._layers: dict[str, Layer] = {}
        side, channels = _SIDE, STACK_FRAMES
        for name, module in network.torso.named_modules(prefix="torso"):
            if isinstance(module, nn.Conv2d | nn.MaxPool2d) and (shape := window_shape(module)):
                if isinstance(module, nn.Conv2d):
                    layer = _layer(side, channels, *shape, module.out_channels)
                else:
                    layer = _pooling(side, channels, *shape)
                self._layers[name], side, channels = layer, len(layer.corners), len(layer.biases)
            elif isinstance(module, nn.Linear):
                self._layers[name] = _layer(side, channels, side, 1, module.out_features)
        self._forget(envs=0)

    def load(self, state: Mapping[str, Array]) -> None:
        self._mean_frame[:] = state["mean_frame"]
        for name, layer in self._layers.items():
            if not layer.weights.size:
                continue
            weights = torch.from_numpy(layer.weights).permute(0, 4, 3, 1, 2)
            weights.copy_(torch.from_numpy(state[f"{name}.weight"]).float().view(weights.shape))
            layer.biases[:] = state[f"{name}.bias"]
        self._is_stale = True

    def hidden(self, pixels: Array) -> Array:
        if len(pixels) != len(self._pixels):
            self._forget(len(pixels))
        centring = pixels, self._mean_frame, self._input_scale
        pixels, mean_frame, scale = foreground(*centring) if self._has_background else centring
        changed = _swap_in(pixels, self._pixels, self._is_stale)
        self._is_stale, layers = False, tuple(self._layers.values())
        _centre(pixels, mean_frame, scale, changed, self._values[0])
        _propagate(changed, layers, self._values)
        return self._values[-1].copy()

    def _forget(self, envs: int) -> None:
        sizes = [layer.corners.size * len(layer.biases) for layer in self._layers.values()]
        self._pixels = np.zeros((envs, STACK_FRAMES, FRAME_BYTES), np.uint8)
        self._values = tuple(
            np.zeros((envs, size), np.float32) for size in [STACK_FRAMES * FRAME_BYTES, *sizes]
        )
        self._is_stale = True


def _layer(side: int, inputs: int, kernel: int, stride: int, outputs: int) -> Layer:
    corners, window = window_layout(side, inputs, kernel, stride)
    return Layer(
        kernel,
        stride,
        corners=corners.astype(np.uint64),
        window=window.astype(np.uint64),
        weights=np.zeros((outputs // LANES, kernel, kernel, inputs, LANES), np.float32),
        biases=np.zeros(outputs, np.float32),
    )


def _pooling(side: int, channels: int, kernel: int, stride: int) -> Layer:
    layer = _layer(side, channels, kernel, stride, channels)
    return layer._replace(window=layer.window[::channels].copy(), weights=layer.weights[:0])


@numba.njit(cache=True, nogil=True)
def _swap_in(pixels: Array, kept: Array, is_stale: bool) -> Array:
    """Keep the new pixels. Returns where any frame's differ, as (environment, row, column)."""
    changed = np.full((len(pixels), FRAME_BYTES), is_stale, np.uint8)
    for env in range(len(pixels)):
        for frame in range(STACK_FRAMES):
            new, old, differs = pixels[env, frame], kept[env, frame], changed[env]
            for p in range(FRAME_BYTES):
                differs[p] |= new[p] ^ old[p]
                old[p] = new[p]
    return changed.reshape(-1, _SIDE, _SIDE)


@numba.njit(cache=True, nogil=True)
def _centre(pixels: Array, mean_frame: Array, scale: float, changed: Array, inputs: Array) -> None:
    factor = np.float32(scale)
    for env, row in np.ndindex(len(pixels), _SIDE):
        if _any(changed[env, row]):
            # Spelled out over contiguous rows, which is the form that the compiler vectorises.
            line, stack = slice(row * _SIDE, (row + 1) * _SIDE), pixels[env]
            a, b, c, d = stack[0][line], stack[1][line], stack[2][line], stack[3][line]
            mean, out = mean_frame[line], inputs[env][STACK_FRAMES * row * _SIDE :]
            for p in range(len(mean)):
                out[4 * p] = (np.float32(a[p]) - mean[p]) * factor
                out[4 * p + 1] = (np.float32(b[p]) - mean[p]) * factor
                out[4 * p + 2] = (np.float32(c[p]) - mean[p]) * factor
                out[4 * p + 3] = (np.float32(d[p]) - mean[p]) * factor


@numba.njit(cache=True, nogil=True)
def _propagate(changed: Array, layers: tuple[Layer, ...], values: tuple[Array, ...]) -> None:
    for depth, layer in enumerate(layers):
        changed = _changed_windows(changed, layer)
        least = 0.0 if depth + 1 < len(layers) else -np.inf  # The last ReLU follows a norm.
        numbers, inputs, outputs = np.flatnonzero(changed), values[depth], values[depth + 1]
        if layer.weights.size:
            _convolve(inputs, layer, numbers, least, outputs)
        else:
            _pool(inputs, layer, numbers, outputs)


@numba.njit(cache=True, nogil=True)
def _changed_windows(changed: Array, layer: Layer) -> Array:
    side, kernel, stride = len(layer.corners), layer.kernel, layer.stride
    windows = np.zeros((len(changed), side, side), np.uint8)
    columns = np.empty(changed.shape[2], np.uint8)
    for env, row in np.ndindex(len(changed), side):
        columns[:] = 0
        for line in changed[env, row * stride : row * stride + kernel]:
            for column in range(len(columns)):
                columns[column] |= line[column]
        if _any(columns):
            for column in range(side):
                for k in range(kernel):
                    windows[env, row, column] |= columns[column * stride + k]
    return windows


@numba.njit(cache=True, nogil=True)
def _any(flags: Array) -> bool:
    """Without the early exit of NumPy's, so that it vectorises."""
    found = np.uint8(0)
    for i in range(len(flags)):
        found |= flags[i]
    return bool(found)


@numba.njit(cache=True, nogil=True)
def _corners(inputs: Array, layer: Layer, numbers: Array) -> Array:
    """The windows are numbered through the whole batch. Values are held with channels last."""
    envs, positions = np.divmod(numbers, layer.corners.size)
    corners: Array = (envs * inputs.shape[1]).astype(np.uint64) + layer.corners.ravel()[positions]
    return corners


@numba.njit(cache=True, nogil=True)
def _pool(inputs: Array, layer: Layer, numbers: Array, outputs: Array) -> None:
    channels = len(layer.biases)
    for n, corner in enumerate(_corners(inputs, layer, numbers)):
        for channel in range(0, channels, LANES):
            start = corner + np.uint64(channel)
            largest = load(inputs, start)
            for at in layer.window[1:]:
                largest = maximum(largest, load(inputs, start + at))
            store(outputs, numbers[n] * channels + channel, largest)


@numba.njit(cache=True, nogil=True)
def _convolve(inputs: Array, layer: Layer, numbers: Array, least: float, outputs: Array) -> None:
    window, weights, biases = layer.window, layer.weights, layer.biases
    numbers = np.append(numbers, numbers[-1:].repeat(-len(numbers) % _GROUP))
    x, corners, places = inputs.ravel(), _corners(inputs, layer, numbers), numbers * len(biases)
    for channel in range(0, len(biases), LANES):
        for n in range(0, len(numbers), _GROUP):
            x0, x1 = x[corners[n] :], x[corners[n + 1] :]
            x2, x3 = x[corners[n + 2] :], x[corners[n + 3] :]
            sum0 = sum1 = sum2 = sum3 = load(biases, channel)
            for k in range(len(window)):
                at, w = window[k], load(weights, channel * len(window) + k * LANES)
                sum0, sum1 = add_product(sum0, x0[at], w), add_product(sum1, x1[at], w)
                sum2, sum3 = add_product(sum2, x2[at], w), add_product(sum3, x3[at], w)
            store(outputs, places[n] + channel, maximum(sum0, spread(least)))
            store(outputs, places[n + 1] + channel, maximum(sum1, spread(least)))
            store(outputs, places[n + 2] + channel, maximum(sum2, spread(least)))
            store(outputs, places[n + 3] + channel, maximum(sum3, spread(least)))
