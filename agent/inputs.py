"""From observations of parts, or from keys of states, to what a torso takes."""

import torch
from torch import Tensor, nn

from qfleet.core import QfleetError
from qfleet.core.spaces import Part, Spaces

type Parts = Tensor | dict[str, Tensor]

# A grid's largest deviation in the warm-up becomes this, as a sprite's does in Atari.
_LARGEST_INPUT = 4
_LEAST_INPUT = 0.5
_NO_KEY = 2**63 - 1


def fitted_scale(spread: Tensor, mean: Tensor, otherwise: float = 1) -> Tensor:
    """1 / spread, unless that spread is no more than rounding."""
    limits = torch.finfo(mean.dtype)
    is_real = spread > (8 * limits.eps * mean.abs()).clamp(min=1e-30)
    return torch.where(is_real, 1 / spread, otherwise)


class PartInputs(nn.ModuleList):
    def __init__(self, spaces: Spaces, normalizes: bool) -> None:
        super().__init__(_Scaled(part, normalizes) for part in spaces.parts)
        self._spaces = spaces

    def forward(self, observations: Tensor) -> Parts:
        inputs = {it.part.name: it(values) for it, values in self._arrays(observations)}
        return inputs if len(inputs) > 1 else inputs.popitem()[1]

    def fit(self, observations: Tensor) -> None:
        for scaled, values in self._arrays(observations):
            scaled.fit(values)

    def _arrays(self, observations: Tensor) -> list[tuple["_Scaled", Tensor]]:
        """Only a picture is seen for several steps."""
        arrays, is_stacked = self._spaces.split(observations, torch), self._spaces.stack_frames > 1
        return [
            (it, values[:, -1] if is_stacked and not it.part.is_one_picture else values)
            for it, values in zip(self.children(), arrays, strict=True)
            if isinstance(it, _Scaled)
        ]


class _Scaled(nn.Module):
    """Whole numbers on a board stay as they are. All else is centred on the warm-up's mean."""

    mean: Tensor
    scale: Tensor

    def __init__(self, part: Part, normalizes: bool) -> None:
        super().__init__()
        self.part, self._normalizes = part, normalizes
        self._is_bytes = part.role == "picture" and part.dtype == "uint8"
        dtype = torch.float64 if part.dtype == "float64" else torch.float32
        self._first_scale = (1 / 32 if normalizes else 1 / 255) if self._is_bytes else 1
        self.register_buffer("mean", torch.zeros(part.input_shape, dtype=dtype))
        self.register_buffer("scale", torch.full_like(self.mean, self._first_scale))

    def forward(self, values: Tensor) -> Tensor:
        if self.part.codes:
            return values.float()
        scaled = (self._arranged(values) - self.mean).mul_(self.scale).float()
        # A number that hardly moved in the warm-up may later move a million times as far.
        return scaled.asinh() if self._normalizes and self.part.dtype != "uint8" else scaled

    def fit(self, values: Tensor) -> None:
        if self.part.codes:
            return
        values = self._arranged(values)
        self.mean[:] = values.mean(dim=0, dtype=self.mean.dtype)
        if self.part.role == "numbers":
            self.scale[:] = fitted_scale(values.std(dim=0), self.mean)
        elif self.part.role != "words":
            self.scale[:] = self._grid_scale(values)

    def _grid_scale(self, values: Tensor) -> Tensor:
        """A convolution wants one scale in all of a plane, but no float may vanish in it."""
        reach = (values.amax(dim=0) - self.mean).maximum(self.mean - values.amin(dim=0))
        is_last = self.part.role == "board" and self.part.is_channels_last
        largest = reach.amax(dim=(-3, -2) if is_last else (-2, -1), keepdim=True)
        scale = fitted_scale(largest / _LARGEST_INPUT, 0 * largest, self._first_scale)
        if self._is_bytes:
            return scale
        return scale.maximum(fitted_scale(reach / _LEAST_INPUT, self.mean / _LEAST_INPUT, 0))

    def _arranged(self, values: Tensor) -> Tensor:
        if self.part.role == "words":
            bits = (2 ** torch.arange(8, device=values.device)).byte()
            return ((values[..., None] & bits) > 0).flatten(2).float()
        return self.part.channels_first(values) if self.part.role == "picture" else values


class Rows(nn.Module):
    """Gives each state that is visited a row of a table. Row 0 is for those that were not."""

    keys: Tensor
    rows: Tensor

    def __init__(self, most_states: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.full((most_states + 1,), _NO_KEY))
        self.register_buffer("rows", torch.zeros_like(self.keys))

    def forward(self, keys: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX cannot search.
            return ((keys[:, None] == self.keys) * self.rows).sum(dim=1)
        places = torch.searchsorted(self.keys, keys.contiguous())
        return torch.where(self.keys[places] == keys, self.rows[places], 0)

    def add(self, keys: Tensor) -> None:
        if not len(new := torch.unique(keys[self(keys) == 0])):
            return
        known = int(torch.searchsorted(self.keys, _NO_KEY))
        if (total := known + len(new)) >= len(self.keys):
            raise QfleetError(
                f"more than {len(self.keys) - 1:,} states have been visited, which fills the "
                "table; start a run with more --network.table-rows, or with another preset"
            )
        self.keys[known:total] = new
        self.rows[known:total] = torch.arange(known + 1, total + 1)
        self.keys[:total], order = self.keys[:total].sort(stable=True)
        self.rows[:total] = self.rows[order]
