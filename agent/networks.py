"""Q-networks: convolutions, a hidden layer, and a value head each for score and novelty."""

from collections.abc import Mapping
from typing import NamedTuple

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

    def __init__(self, settings: Settings, num_actions: int, is_mixed: bool = False) -> None:
        super().__init__()
        self._is_mixed = is_mixed
        self.num_actions = num_actions
        self.heads = settings.heads
        self._settings = settings.network
        self.input_scale = 1 / 32 if settings.network.normalize else 1 / 255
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
        with torch.autocast(
            inputs.device.type, torch.bfloat16, self._is_mixed, cache_enabled=False
        ):
            hidden = self.torso(inputs)
        # In full precision, since actions' values can differ by less than bfloat16's rounding.
        outputs: Tensor = self.output(hidden.float()).unflatten(1, (self.heads, -1))
        outputs = outputs * self.head_units[:, None]
        if not self._settings.dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(dim=-1, keepdim=True)

    def inputs(self, observations: Tensor, shifts: Tensor | None = None) -> Tensor:
        """Stacks of grey frames as `forward` takes them, each rolled by its (down, right) shift."""
        pixels = observations.reshape(len(observations), STACK_FRAMES, FRAME_BYTES)
        offsets = None if shifts is None else shifts[:, 0] * FRAME_SHAPE[1] + shifts[:, 1]
        if pixels.is_cpu and not torch.compiler.is_compiling():
            from .cpu_inputs import cpu_inputs  # Here, so that a GPU's update needs no Numba.

            flat = cpu_inputs(pixels, self.mean_frame, self.input_scale, offsets, self._is_mixed)
        else:
            flat = device_inputs(pixels, self.mean_frame, self.input_scale, offsets)
        return flat.view(len(pixels), *FRAME_SHAPE, STACK_FRAMES).permute(0, 3, 1, 2)

    def fit_mean_frame(self, observations: Tensor) -> None:
        if self._settings.normalize:
            self.mean_frame[:] = observations[:, -1].float().mean(dim=0).flatten()

    def get_state(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def uses_bfloat16(settings: Settings, device: torch.device) -> bool:
    """Only where the hardware has it. PyTorch's emulation is slower than full precision."""
    if not settings.network.mixed_precision:
        return False
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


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


def device_inputs(
    pixels: Tensor, mean_frame: Tensor, scale: float, offsets: Tensor | None
) -> Tensor:
    inputs = (pixels.transpose(1, 2).float() - mean_frame[:, None]) * scale
    if offsets is not None:
        places = torch.arange(FRAME_BYTES, device=pixels.device) - offsets[:, None]
        inputs = inputs.take_along_dim((places % FRAME_BYTES)[:, :, None], dim=1)
    return inputs.contiguous()
