"""Q-networks: convolutions, a hidden layer, and a value head each for score and novelty."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .arrays import FRAME_BYTES, FRAME_SHAPE, STACK_FRAMES, Array
from .settings import Settings

SCORE, NOVELTY = 0, 1
# A bonus comes at every step, so novelty's values are about ten times the score's. Its head works
# in these units, or its errors would drown the score's in the torso that they share.
HEAD_UNITS = (1.0, 10.0)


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
}


class QNetwork(nn.Module):
    mean_frame: Tensor
    head_units: Tensor

    def __init__(self, settings: Settings, num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.heads = settings.heads
        self._settings = settings.network
        torso = TORSOS[settings.network.torso]
        self.torso = _layers(torso, settings.network.normalize)
        outputs_per_head = num_actions + settings.network.dueling
        self.output = nn.Linear(torso.hidden_units, self.heads * outputs_per_head)
        with torch.no_grad():
            self.output.weight *= 0.1
            self.output.bias.zero_()
        self.register_buffer("mean_frame", torch.zeros(FRAME_BYTES))
        self.register_buffer("head_units", torch.tensor(HEAD_UNITS[: self.heads]))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        """Q-values, as (batch, head, action)."""
        outputs: Tensor = self.output(self.torso(inputs)).unflatten(1, (self.heads, -1))
        outputs = outputs * self.head_units[:, None]
        if not self._settings.dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(dim=-1, keepdim=True)

    def inputs(self, observations: Array, shifts: Array | None = None) -> Tensor:
        """Stacks of grey frames as `forward` takes them, each rolled by its (down, right) shift."""
        pixels = observations.reshape(len(observations), STACK_FRAMES, FRAME_BYTES)
        offsets = np.zeros(len(pixels), int) if shifts is None else shifts @ (FRAME_SHAPE[1], 1)
        scale = 1 / 32 if self._settings.normalize else 1 / 255
        if self._settings.torso == "small" and self.mean_frame.is_cpu:
            from .cpu_inputs import compiled_inputs  # Here, so that no other case needs Numba.

            flat = torch.from_numpy(
                compiled_inputs(pixels, self.mean_frame.numpy(), scale, offsets)
            )
        else:
            flat = _inputs(pixels, self.mean_frame, scale, offsets)
        return flat.view(len(pixels), *FRAME_SHAPE, STACK_FRAMES).permute(0, 3, 1, 2)

    def fit_mean_frame(self, observations: Array) -> None:
        if self._settings.normalize:
            self.mean_frame[:] = torch.from_numpy(observations[:, -1].mean(axis=0).ravel())

    def get_state(self) -> dict[str, Array]:
        return {name: to_array(tensor) for name, tensor in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()


def _layers(torso: Torso, normalize: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    channels, side = STACK_FRAMES, FRAME_SHAPE[0]
    for convolution in torso.convolutions:
        layers += [nn.Conv2d(channels, *convolution), nn.ReLU(inplace=True)]
        channels, side = convolution.channels, (side - convolution.kernel) // convolution.stride + 1
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * side**2, torso.hidden_units),
        nn.LayerNorm(torso.hidden_units) if normalize else nn.Identity(),
        nn.ReLU(inplace=True),
    )


def _inputs(pixels: Array, mean_frame: Tensor, scale: float, offsets: Array) -> Tensor:
    device = mean_frame.device
    channels_last = torch.stack(torch.tensor(pixels, device=device).unbind(dim=1), dim=2)
    inputs = channels_last.float().sub_(mean_frame[:, None]).mul_(scale)
    if not offsets.any():
        return inputs
    places = (
        torch.arange(FRAME_BYTES, device=device) - torch.tensor(offsets, device=device)[:, None]
    )
    return inputs.take_along_dim((places % FRAME_BYTES)[:, :, None], dim=1)
