"""The built-in torsos. A torso turns a batch of observations into a row of features for each."""

import math

from torch import nn

from qfleet.core.settings import NetworkSettings
from qfleet.core.spaces import FRAME_SHAPE, STACK_FRAMES, Spaces

from .noisy import NoisyLinear

_POOL = 0, 3, 2


def small(settings: NetworkSettings, _: Spaces) -> nn.Module:
    return convolutional(settings, [(16, 4, 4), (32, 3, 2), (32, 4, 2)], units=256)


def pooled(settings: NetworkSettings, _: Spaces) -> nn.Module:
    return convolutional(settings, [(16, 4, 4), (32, 3, 1), _POOL, (32, 3, 1), _POOL], units=256)


def nature(settings: NetworkSettings, _: Spaces) -> nn.Module:
    return convolutional(settings, [(32, 8, 4), (64, 4, 2), (64, 3, 1)], units=512)


def mlp(settings: NetworkSettings, spaces: Spaces) -> nn.Module:
    units = 128
    first: list[nn.Module] = (
        [nn.Embedding(spaces.size, units)]
        if spaces.kind == "discrete"
        else [nn.Flatten(), nn.Linear(math.prod(spaces.frame_shape), units)]
    )
    return nn.Sequential(*first, nn.ReLU(), *hidden_layer(settings, units, units))


def identity(_: NetworkSettings, __: Spaces) -> nn.Module:
    return nn.Identity()


def convolutional(
    settings: NetworkSettings, convolutions: list[tuple[int, int, int]], units: int
) -> nn.Module:
    """Each convolution is (channels, kernel, stride). One with no channels is a max pooling."""
    layers: list[nn.Module] = []
    inputs, side = STACK_FRAMES, FRAME_SHAPE[0]
    for channels, kernel, stride in convolutions:
        if channels:
            layers += [nn.Conv2d(inputs, channels, kernel, stride), nn.ReLU(inplace=True)]
        else:
            layers += [nn.MaxPool2d(kernel, stride)]
        inputs, side = channels or inputs, (side - kernel) // stride + 1
    return nn.Sequential(*layers, nn.Flatten(), *hidden_layer(settings, inputs * side**2, units))


def hidden_layer(settings: NetworkSettings, inputs: int, units: int) -> list[nn.Module]:
    """Implicit quantiles have theirs after the fractions have entered."""
    return [] if settings.quantiles > 1 else dense_layer(settings, inputs, units)


def dense_layer(settings: NetworkSettings, inputs: int, units: int) -> list[nn.Module]:
    dense = NoisyLinear(inputs, units) if settings.noisy else nn.Linear(inputs, units)
    norm = nn.LayerNorm(units) if settings.normalize else nn.Identity()
    return [dense, norm, nn.ReLU(inplace=True)]
