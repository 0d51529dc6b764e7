"""An encoder for each part of an observation. Their features are joined in one row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from qfleet.core.spaces import Part, Shape, Spaces

from .inputs import Parts

type PictureEncoder = Callable[[Shape], tuple[list[nn.Module], int]]
"""From a picture's shape to layers, and the number of features that they give."""

_UNITS, _MOST_UNITS, _BOARD_CHANNELS = 32, 256, 16
_PATTERNS, _MOST_CODED_PLANES = 32, 16


class Flat(nn.Module):
    """All of an observation's numbers in one row."""

    def forward(self, inputs: Parts) -> Tensor:
        if isinstance(inputs, dict):
            return torch.cat([part.flatten(1) for part in inputs.values()], dim=1)
        return inputs.flatten(1)


def flat_size(spaces: Spaces) -> int:
    sizes = [math.prod(part.input_shape) for part in spaces.parts]
    return sum(sizes) or math.prod(spaces.frame_shape)


class Encoders(nn.Module):
    def __init__(self, spaces: Spaces, picture_encoder: PictureEncoder) -> None:
        super().__init__()
        self._parts, self.encoders, self.features = spaces.parts, nn.ModuleList(), 0
        others = _UNITS * sum(part.role in ("numbers", "words") for part in spaces.parts)
        for part in spaces.parts:
            layers: list[nn.Module]
            match part.role:
                case "picture":
                    layers, features = picture_encoder(part.input_shape)
                case "board":
                    layers = [_Board(part, others)]
                    features = _BOARD_CHANNELS * math.prod(part.sides) + _PATTERNS
                case "words":
                    layers, features = [_Words(*part.input_shape)], _UNITS
                case "numbers":
                    features = min(max(_UNITS, math.prod(part.shape)), _MOST_UNITS)
                    layers = [nn.Flatten(), nn.Linear(math.prod(part.shape), features), nn.ReLU()]
            self.encoders.append(layers[0] if len(layers) == 1 else nn.Sequential(*layers))
            self.features += features

    def forward(self, inputs: Parts) -> Tensor:
        values = list(inputs.values()) if isinstance(inputs, dict) else [inputs]
        triples = list(zip(self._parts, self.encoders, values, strict=True))
        others = [encode(it) for part, encode, it in triples if part.role in ("numbers", "words")]
        pictures = [encode(it) for part, encode, it in triples if part.role == "picture"]
        boards = [encode(it, others) for part, encode, it in triples if part.role == "board"]
        return torch.cat([*pictures, *boards, *others], dim=1)


class _Board(nn.Module):
    """A whole number also gets a plane for each kind, since a 5 may be a key and a 6 a ball.

    Each cell is read beside the other parts, so that "the red door" can pick one out. Beside
    the patterns at each cell it gives the strongest anywhere, so what holds in one place is known
    in all.
    """

    def __init__(self, part: Part, other_features: int) -> None:
        super().__init__()
        self._part = part
        self._codes = part.codes if part.codes > 2 and part.planes <= _MOST_CODED_PLANES else 0
        planes = part.planes * (1 + self._codes)
        self.cell = nn.Linear(planes, _BOARD_CHANNELS) if self._codes or other_features else None
        self.context = nn.Linear(other_features, _BOARD_CHANNELS) if other_features else None
        planes = _BOARD_CHANNELS if self.cell else planes
        self.convolution = nn.Conv2d(planes, _PATTERNS, kernel_size=3, padding=1)
        nn.init.zeros_(self.convolution.get_parameter("bias"))

    def forward(self, board: Tensor, others: list[Tensor]) -> Tensor:
        cells = self._part.channels_first(board).permute(0, 2, 3, 1)
        if self._codes:
            kinds = torch.zeros(*cells.shape, 1 + self._codes, device=cells.device)
            kinds.scatter_(4, cells.long()[..., None] % self._codes, 1)
            kinds[..., -1] = cells.asinh()
            cells = kinds.flatten(3)
        elif self._part.codes > 2:
            cells = cells.asinh()
        if self.cell:
            cells = self.cell(cells)
            if self.context:
                first_units = torch.cat([it[:, :_UNITS] for it in others], dim=1)
                cells = cells + self.context(first_units)[:, None, None]
            cells = cells.relu()
        planes: Tensor = self.convolution(cells.contiguous().permute(0, 3, 1, 2))
        anywhere = functional.max_pool2d(planes, self._part.sides).flatten(1)
        by_cell = planes.permute(0, 2, 3, 1)[..., :_BOARD_CHANNELS].flatten(1)
        return torch.cat([by_cell, anywhere], dim=1).relu_()


class _Words(nn.Module):
    """The sum over the words, each read from the bits of its hash and from its place."""

    def __init__(self, words: int, bits: int) -> None:
        super().__init__()
        self.word = nn.Linear(bits, _UNITS, bias=False)
        self.places = nn.Parameter(0.1 * torch.randn(words, _UNITS))

    def forward(self, bits: Tensor) -> Tensor:
        features: Tensor = (self.word(bits) + self.places).relu() - self.places.relu()
        return features.sum(dim=1)
