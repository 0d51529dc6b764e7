"""The built-in torsos. A torso turns a batch of observations into a row of features for each."""

from functools import partial
from itertools import pairwise

from torch import nn

from qfleet.core.settings import NetworkSettings
from qfleet.core.spaces import OBSERVATION_SHAPE, Shape, Spaces

from .encoders import Encoders, Flat, PictureEncoder, flat_size
from .noisy import NoisyLinear

type Convolutions = list[tuple[int, int, int]]
"""Each is (channels, kernel, stride). One with no channels is a max pooling."""

_POOL = 0, 3, 2


def small(settings: NetworkSettings, spaces: Spaces) -> nn.Module:
    layers = [(16, 4, 4), (32, 3, 2), (32, 4, 2)]
    units = 256 if spaces.has_pictures else 128
    return convolutional(settings, spaces, partial(unpadded, layers), units)


def pooled(settings: NetworkSettings, spaces: Spaces) -> nn.Module:
    layers = [(16, 4, 4), (32, 3, 1), _POOL, (32, 3, 1), _POOL]
    return convolutional(settings, spaces, partial(unpadded, layers), units=256)


def nature(settings: NetworkSettings, spaces: Spaces) -> nn.Module:
    layers = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    return convolutional(settings, spaces, partial(unpadded, layers), units=512)


def mlp(settings: NetworkSettings, spaces: Spaces) -> nn.Module:
    sizes = settings.hidden_sizes(128, 128)
    if spaces.kind != "discrete":
        return nn.Sequential(Flat(), *hidden_layers(settings, flat_size(spaces), sizes))
    first = nn.Embedding(spaces.size, sizes[0]), nn.ReLU()
    return nn.Sequential(*first, *hidden_layers(settings, sizes[0], sizes[1:]))


def identity(_: NetworkSettings, spaces: Spaces) -> nn.Module:
    return Flat() if spaces.parts else nn.Identity()


def convolutional(
    settings: NetworkSettings, spaces: Spaces, picture_encoder: PictureEncoder, units: int
) -> nn.Module:
    if spaces.parts:
        encoders = Encoders(spaces, picture_encoder)
        layers: list[nn.Module] = [encoders]
        features = encoders.features
    else:
        layers, features = picture_encoder(OBSERVATION_SHAPE)
    return nn.Sequential(*layers, *hidden_layers(settings, features, settings.hidden_sizes(units)))


def unpadded(convolutions: Convolutions, shape: Shape) -> tuple[list[nn.Module], int]:
    """The picture alone is padded, to a size of which the layers leave no pixel out."""
    inputs, height, width = shape
    (rows, below), (columns, right) = (_fitted(convolutions, side) for side in (height, width))
    layers: list[nn.Module] = [nn.ZeroPad2d((0, right, 0, below))] if below or right else []
    for channels, kernel, stride in convolutions:
        if channels:
            layers += [nn.Conv2d(inputs, channels, kernel, stride), nn.ReLU(inplace=True)]
        else:
            layers += [nn.MaxPool2d(kernel, stride)]
        inputs = channels or inputs
    return [*layers, nn.Flatten()], inputs * rows * columns


def hidden_layers(settings: NetworkSettings, inputs: int, sizes: list[int]) -> list[nn.Module]:
    """Implicit quantiles have their last after the fractions have entered."""
    layers: list[nn.Module] = []
    pairs = list(pairwise([inputs, *sizes]))
    for pair in pairs[:-1]:
        layers += [nn.Linear(*pair), nn.ReLU()]
    return (
        layers + dense_layer(settings, *pairs[-1]) if pairs and settings.quantiles == 1 else layers
    )


def dense_layer(settings: NetworkSettings, inputs: int, units: int) -> list[nn.Module]:
    dense = NoisyLinear(inputs, units) if settings.noisy else nn.Linear(inputs, units)
    norm = nn.LayerNorm(units) if settings.normalize else nn.Identity()
    return [dense, norm, nn.ReLU(inplace=True)]


def _fitted(convolutions: Convolutions, side: int) -> tuple[int, int]:
    """The last layer's side, and the padding with which the windows end at the picture's edge."""
    last = side
    for _, kernel, stride in convolutions:
        last = max(1, -(-(last - kernel) // stride) + 1)
    covered = last
    for _, kernel, stride in reversed(convolutions):
        covered = (covered - 1) * stride + kernel
    return last, covered - side
