"""The layers of each Q-network: a torso, and an output layer that reads it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from qfleet.core.errors import QfleetError
from qfleet.core.settings import NetworkSettings
from qfleet.core.spaces import FRAME_SHAPE, STACK_FRAMES, Spaces
from qfleet.core.user_code import blaming, load_function

from .noisy import NoisyLinear


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int


class Torso(NamedTuple):
    convolutions: list[Convolution]
    hidden_units: int


TORSOS = {
    "small": Torso([Convolution(16, 4, 4), Convolution(32, 3, 2), Convolution(32, 4, 2)], 256),
    "nature": Torso([Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)], 512),
    "mlp": Torso([], 128),
}


def make_layers(
    settings: NetworkSettings, spaces: Spaces, heads: int
) -> tuple[nn.Module, nn.Module]:
    """The output is flat: for each head, for each action, for each atom."""
    outputs = heads * (spaces.num_actions + settings.dueling) * settings.atoms
    if settings.module:
        return _PlainInputs(spaces), _users_network(settings.module, spaces, outputs)
    if settings.is_linear:
        return nn.Identity(), _linear(spaces, heads, outputs)
    torso, dense = TORSOS[settings.torso], NoisyLinear if settings.noisy else nn.Linear
    layers, width = _convolutions(torso) if torso.convolutions else _first_layer(torso, spaces)
    norm = nn.LayerNorm(torso.hidden_units) if settings.normalize else nn.Identity()
    layers += [dense(width, torso.hidden_units), norm, nn.ReLU(inplace=True)]
    output = dense(torso.hidden_units, outputs)
    if not settings.noisy:  # Smaller weights would be drowned by their noise.
        with torch.no_grad():
            output.weight *= 0.1
            output.bias.zero_()
    return nn.Sequential(*layers), output


def _convolutions(torso: Torso) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = []
    channels, side = STACK_FRAMES, FRAME_SHAPE[0]
    for convolution in torso.convolutions:
        layers += [nn.Conv2d(channels, *convolution), nn.ReLU(inplace=True)]
        channels, side = convolution.channels, (side - convolution.kernel) // convolution.stride + 1
    return [*layers, nn.Flatten()], channels * side**2


def _first_layer(torso: Torso, spaces: Spaces) -> tuple[list[nn.Module], int]:
    units = torso.hidden_units
    if spaces.kind == "discrete":
        return [nn.Embedding(spaces.size, units), nn.ReLU()], units
    return [nn.Flatten(), nn.Linear(math.prod(spaces.frame_shape), units), nn.ReLU()], units


def _linear(spaces: Spaces, heads: int, outputs: int) -> nn.Module:
    """Q(s, a) = w . f(s, a), with w = 0 at first."""
    layer: nn.Module
    if spaces.kind == "discrete":
        # A table: with an indicator for each state and action, the product is a look-up.
        layer = nn.Embedding(spaces.size, outputs)
    elif spaces.kind == "features":
        layer = _SharedWeights(spaces, heads, outputs)
    else:
        layer = nn.Linear(spaces.size, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _SharedWeights(nn.Linear):
    """Each action has features of its own, and all share the weights."""

    def __init__(self, spaces: Spaces, heads: int, outputs: int) -> None:
        super().__init__(spaces.size, outputs // spaces.num_actions, bias=False)
        self._heads = heads

    def forward(self, features: Tensor) -> Tensor:
        by_action = torch.unflatten(super().forward(features), 2, (self._heads, -1))
        return by_action.transpose(1, 2).flatten(1)


class _PlainInputs(nn.Module):
    """What a user's network expects: floats in the usual memory order, and states one-hot."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._states = spaces.size if spaces.kind == "discrete" else 0

    def forward(self, inputs: Tensor) -> Tensor:
        return (
            (functional.one_hot(inputs, self._states) if self._states else inputs)
            .float()
            .contiguous()
        )


def _users_network(name: str, spaces: Spaces, outputs: int) -> nn.Module:
    make, input_shape = load_function(name), spaces.observation_shape or (spaces.size,)
    with blaming(name), torch.no_grad():
        network: nn.Module = make(input_shape, outputs)
        if not isinstance(network, nn.Module):
            raise QfleetError(f"{name} should return a torch.nn.Module, not {network!r}")
        shape = tuple(network.eval()(torch.zeros(2, *input_shape)).shape)
    if shape != (2, outputs):
        raise QfleetError(
            f"{name} was asked for {outputs} outputs, and gave a batch of 2 the shape {shape}"
        )
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise QfleetError(f"{name} has state that is not finite; give a mask persistent=False")
    return network.train()
