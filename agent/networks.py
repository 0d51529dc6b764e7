"""Q-networks: a torso, a hidden layer, and a value head each for score and novelty."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .arrays import STACK_FRAMES, Array
from .settings import Settings

SCORE, NOVELTY = 0, 1
# A bonus comes at every step, so novelty's values are about ten times the score's. Its head works
# in these units, or its errors would drown the score's in the torso that they share.
HEAD_UNITS = (1.0, 10.0)


class NatureTorso(nn.Sequential):
    side = 84
    features = 64 * 7 * 7
    hidden_units = 512
    grey_levels_per_unit = 32

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(STACK_FRAMES, 32, 8, stride=4),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )

    @staticmethod
    def pixels(observations: Array, device: torch.device) -> Tensor:
        frames = torch.tensor(observations, device=device).unbind(dim=1)
        return torch.stack(frames, dim=-1).float().permute(0, 3, 1, 2)


class SmallTorso(nn.Module):
    """Works at half resolution, and keeps each feature's maximum along every row and column.

    So what it learns about an object in one place carries over to the rest of that row and column.
    """

    side = 42
    features = 32 * (8 + 8)
    hidden_units = 256
    grey_levels_per_unit = 16

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(STACK_FRAMES, 16, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3),
            nn.ReLU(inplace=True),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.convolutions(inputs)
        rows, columns = functional.max_pool2d(maps, (1, 8)), functional.max_pool2d(maps, (8, 1))
        return torch.cat([rows.flatten(1), columns.flatten(1)], dim=1)

    @staticmethod
    def pixels(observations: Array, device: torch.device) -> Tensor:
        from .halve import halve  # Here, so that the Nature network does not need Numba.

        return torch.from_numpy(halve(observations)).to(device).permute(0, 3, 1, 2)


class QNetwork(nn.Module):
    mean_frame: Tensor
    head_units: Tensor

    def __init__(self, settings: Settings, num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.heads = settings.heads
        self._dueling = settings.network.dueling
        self._normalize = settings.network.normalize
        self.torso = torso = SmallTorso() if settings.network.torso == "small" else NatureTorso()
        self.hidden = nn.Sequential(
            nn.Linear(torso.features, torso.hidden_units),
            nn.LayerNorm(torso.hidden_units) if self._normalize else nn.Identity(),
            nn.ReLU(inplace=True),
        )
        self.output = nn.Linear(torso.hidden_units, self.heads * (num_actions + self._dueling))
        with torch.no_grad():
            self.output.weight *= 0.1
            self.output.bias.zero_()
        self.register_buffer("mean_frame", torch.zeros(1, STACK_FRAMES, torso.side, torso.side))
        self.register_buffer("head_units", torch.tensor(HEAD_UNITS[: self.heads]))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def inputs(self, observations: Array) -> Tensor:
        """Stacks of grey frames, as `forward` takes them."""
        pixels = self.torso.pixels(observations, self.mean_frame.device)
        if self._normalize:
            return pixels.sub_(self.mean_frame).mul_(1 / self.torso.grey_levels_per_unit)
        return pixels.mul_(1 / 255)

    def forward(self, inputs: Tensor) -> Tensor:
        """Q-values, as (batch, head, action)."""
        features = self.hidden(self.torso(inputs))
        outputs = cast(Tensor, self.output(features)).view(len(inputs), self.heads, -1)
        outputs = outputs * self.head_units[:, None]
        if not self._dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(dim=-1, keepdim=True)

    def fit_mean_frame(self, observations: Array) -> None:
        pixels = self.torso.pixels(observations, self.mean_frame.device)
        self.mean_frame[:] = pixels[:, -1].mean(dim=0)

    def get_state(self) -> dict[str, Array]:
        return {name: to_array(tensor) for name, tensor in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
