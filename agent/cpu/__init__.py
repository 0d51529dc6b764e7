"""Kernels for the torsos that they declare here. Any other torso runs through PyTorch."""

import re
from typing import Any

from torch import nn

from qfleet.agent.noisy import NoisyLinear

# The first layer's pixels are compared four at a time, and channels are computed 16 at a time.
WORD_PIXELS, LANES = 4, 16
LARGEST_KERNEL = 16
# The kernel and the stride of each convolution and pooling.
type WindowShapes = tuple[tuple[int, int], ...]

# A torso is spelled with a letter for each layer, and ? for any other kind.
_LETTERS = {
    nn.Conv2d: "C",
    nn.ReLU: "R",
    nn.MaxPool2d: "P",
    nn.Flatten: "F",
    nn.Identity: "",
    nn.Linear: "L",
    NoisyLinear: "Z",
    nn.LayerNorm: "N",
}


def window_shapes(torso: nn.Module) -> WindowShapes:
    """Those of a torso whose distinct windows can be found, and otherwise none."""
    layers = list(torso) if type(torso) is nn.Sequential else []
    if not (
        re.fullmatch("CR(CR|P)*F[LZNR]*", _spelling(layers))
        and list(torso.children()) == layers  # A layer that is used twice is listed once.
        and not any(layer._forward_pre_hooks or layer._forward_hooks for layer in torso.modules())
    ):
        return ()
    windowed = [layer for layer in layers if isinstance(layer, nn.Conv2d | nn.MaxPool2d)]
    shapes = tuple(filter(None, map(window_shape, windowed)))
    is_plain = len(shapes) == len(windowed) and not any(it % WORD_PIXELS for it in shapes[0])
    return shapes if is_plain else ()


def can_compile(torso: nn.Module) -> bool:
    """Whether `CompiledTorso` can act for it."""
    return bool(
        window_shapes(torso)
        and re.fullmatch(".*FLN?R", _spelling(list(torso.children())))
        and all(
            (bias := getattr(layer, "bias", ())) is not None and len(bias) % LANES == 0
            for layer in torso.children()
        )
    )


def window_shape(layer: nn.Conv2d | nn.MaxPool2d) -> tuple[int, int] | None:
    """The kernel and the stride, if the windows are square, whole and without padding."""
    (kernel, width), (stride, across) = _pair(layer.kernel_size), _pair(layer.stride)
    is_whole = layer.groups == 1 if isinstance(layer, nn.Conv2d) else not layer.ceil_mode
    is_plain = is_whole and (_pair(layer.padding), _pair(layer.dilation)) == ((0, 0), (1, 1))
    is_square = kernel == width <= LARGEST_KERNEL and stride == across
    return (kernel, stride) if is_plain and is_square else None


def _spelling(layers: list[nn.Module]) -> str:
    return "".join(_LETTERS.get(type(layer), "?") for layer in layers)


def _pair(size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, tuple | list) else (size, size)
