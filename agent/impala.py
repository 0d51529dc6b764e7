"""The residual torso of Espeholt et al. 2018, as Clark et al. 2024 widen, normalise and pool it."""

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from qfleet.core.settings import NetworkSettings
from qfleet.core.spaces import Shape, Spaces

from .torsos import convolutional

CHANNELS, POOLED_SIDE, UNITS = (32, 64, 64), 6, 512


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (spectral_norm(_convolution(channels, channels)) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = inputs + super().forward(inputs)  # type: ignore[no-untyped-call]
        return outputs


def impala(settings: NetworkSettings, spaces: Spaces) -> nn.Module:
    return convolutional(settings, spaces, _stages, UNITS)


def _stages(shape: Shape) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = []
    for inputs, channels in zip((shape[0], *CHANNELS), CHANNELS, strict=False):
        layers += [_convolution(inputs, channels), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(channels), Residual(channels)]
    layers += [nn.ReLU(), nn.AdaptiveMaxPool2d(POOLED_SIDE), nn.Flatten()]
    return layers, CHANNELS[-1] * POOLED_SIDE**2


def _convolution(inputs: int, channels: int) -> nn.Module:
    return nn.Conv2d(inputs, channels, kernel_size=3, padding=1)
