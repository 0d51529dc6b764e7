"""The Q-network, from a table to Rainbow's, with a value head each for score and novelty."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qfleet.core import NOVELTY, SCORE, QfleetError, Settings
from qfleet.core.spaces import FRAME_BYTES, FRAME_SHAPE, STACK_FRAMES, Array, Spaces

from .cpu import window_shapes
from .inputs import PartInputs, Parts, Rows, fitted_scale
from .layers import make_layers
from .noisy import NoisyLinear
from .quantiles import ImplicitQuantiles

if TYPE_CHECKING:
    from .cpu.windows import Windows

type Inputs = Parts | Windows


class Values(NamedTuple):
    """Taken together, since a sync can change the network's scale before they are used."""

    q: Tensor
    """As (batch, head, action), in the units of the rewards."""
    distributions: Tensor
    """Log-probabilities or quantiles, as (batch, head, action, atom), of the heads with any."""
    support: Tensor
    """The value of each atom, as (head, atom), or else the fraction of each quantile."""


class QNetwork(nn.Module):
    mean_frame: Tensor
    frame_scale: Tensor
    atoms: Tensor
    value_shift: Tensor
    value_scale: Tensor
    """For each head, Q = shift + scale * output. Unless values are scaled, they stay 0 and 1."""
    visits: Tensor
    """Beside a table, how often the fleet has taken each action in each state."""

    def __init__(self, settings: Settings, spaces: Spaces, is_mixed: bool = False) -> None:
        super().__init__()
        self.settings, network = settings, settings.network
        is_convolutional = has_image_torso(settings, spaces)
        self._is_mixed = is_mixed and is_convolutional
        self.spaces, self.heads = spaces, settings.heads
        self.input_scale = 1 / 32 if network.normalize else 1 / 255
        self.has_background = network.normalize and network.background
        self.torso, self.output = make_layers(network, spaces, self.heads)
        self._distribution_heads = sum(atoms > 1 for atoms in network.atoms_by_head(self.heads))
        self.window_shapes = window_shapes(self.torso) if spaces.kind == "image" else ()
        """With these, a CPU computes each distinct window once. Without, PyTorch does all."""
        kinds = NoisyLinear, ImplicitQuantiles
        self._noisy_layers = [it for it in self.modules() if isinstance(it, kinds)]
        if spaces.kind == "image":
            self.register_buffer("mean_frame", torch.zeros(FRAME_BYTES))
        elif spaces.kind in ("vector", "features"):
            dtype = getattr(torch, spaces.frame_dtype)
            self.register_buffer("mean_frame", torch.zeros(spaces.frame_shape, dtype=dtype))
            self.register_buffer("frame_scale", torch.ones_like(self.mean_frame))
        self.parts = PartInputs(spaces, network.normalize) if spaces.parts else None
        self.rows = Rows(spaces.size) if spaces.kind == "hashed" else None
        atoms = torch.linspace(network.min_value, network.max_value, network.support_size)
        self.register_buffer("atoms", atoms, persistent=False)
        self.register_buffer("value_shift", torch.zeros(self.heads, 1), network.scale_values)
        self.register_buffer("value_scale", torch.ones(self.heads, 1), network.scale_values)
        if network.is_table:
            self.register_buffer(
                "visits", torch.zeros(spaces.table_rows, spaces.num_actions).long()
            )
        # A user's torso may take a view that only the usual memory order allows.
        is_known = bool(self.window_shapes) or not network.is_users
        self._is_channels_last = is_convolutional and is_known
        if self._is_channels_last:
            self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Inputs) -> Tensor:
        """Q-values, as (batch, head, action)."""
        return self.predict(inputs).q

    def features(self, inputs: Inputs) -> Tensor:
        """The torso's output, as (batch, feature)."""
        if isinstance(inputs, Tensor):
            inputs = inputs if self._is_channels_last else inputs.contiguous()
        elif not isinstance(inputs, dict):
            return inputs.through(self.torso)
        with torch.autocast(self.atoms.device.type, torch.bfloat16, self._is_mixed, False):
            hidden: Tensor = self.torso(inputs)
        # In full precision, since actions' values can differ by less than bfloat16's rounding.
        return hidden.float() if self._is_mixed else hidden

    def predict(self, inputs: Inputs) -> Values:
        network, outputs = self.settings.network, self.output(self.features(inputs))
        if isinstance(self.output, ImplicitQuantiles):
            quantiles = self._by_action(outputs.flatten(1), network.quantiles)
            quantiles = self.value_shift[..., None] + self.value_scale[..., None] * quantiles
            return Values(quantiles.mean(dim=3), quantiles, self.output.fractions)
        heads, atoms = self._distribution_heads, network.support_size
        if heads:
            size = heads * (self.spaces.num_actions + network.dueling) * atoms
            distributions = self._by_action(outputs[:, :size], atoms).log_softmax(dim=3)
            q = distributions.exp() @ self.atoms
            if heads < self.heads:
                q = torch.cat([q, self._by_action(outputs[:, size:], 1).squeeze(3)], dim=1)
        else:
            q = self._by_action(outputs, 1).squeeze(3)
            distributions = q[:, :0, :, None]
        if not network.scale_values:
            return Values(q, distributions, self.atoms.expand(self.heads, -1))
        shift, scale = self.value_shift, self.value_scale
        return Values(shift + scale * q, distributions, shift + scale * self.atoms)

    def _by_action(self, outputs: Tensor, atoms: int) -> Tensor:
        """As (batch, head, action, atom)."""
        is_dueling = self.settings.network.dueling
        rows = self.spaces.num_actions + is_dueling
        outputs = torch.unflatten(outputs, 1, (outputs.shape[1] // (rows * atoms), rows, atoms))
        if not is_dueling:
            return outputs
        value, advantages = outputs[:, :, :1], outputs[:, :, 1:]
        return value + advantages - advantages.mean(dim=2, keepdim=True)

    def optimistic(self, q: Tensor, inputs: Inputs) -> Tensor:
        """The exploration function of the score, f(u, n) = u + k / n, with n counted from 1."""
        if not (k := self.settings.bonus.k):
            return q
        assert isinstance(inputs, Tensor)
        score = q[:, SCORE] + k / (1 + self.visits[inputs])
        return torch.cat([score[:, None], q[:, NOVELTY:]], dim=1)

    def resample_noise(self, rng: np.random.Generator) -> None:
        for layer in self._noisy_layers:
            layer.resample(rng)

    def inputs(
        self, observations: Tensor, shifts: Tensor | None = None, is_plain: bool = False
    ) -> Inputs:
        """Observations as `forward` takes them. Each image is rolled by its (down, right) shift.

        Unless `is_plain`, a CPU's kernels may be used, which a trace would take for a constant.
        """
        if self.spaces.kind == "discrete":
            return observations
        if coder := self.parts or self.rows:
            inputs: Parts = coder(observations)
            return inputs
        if self.spaces.kind != "image":
            scaled = ((observations - self.mean_frame) * self.frame_scale).float()
            # A number that hardly moved in the warm-up may later move a million times as far.
            return scaled.asinh() if self.settings.network.normalize else scaled
        pixels = observations.reshape(-1, STACK_FRAMES, FRAME_BYTES)
        offsets = None if shifts is None else shifts[:, 0] * FRAME_SHAPE[1] + shifts[:, 1]
        arguments = pixels, self.mean_frame, self.input_scale, offsets, self.has_background
        if self.window_shapes and pixels.is_cpu and not (is_plain or torch.compiler.is_compiling()):
            from .cpu.windows import find_windows  # Here, so that a GPU's update needs no Numba.

            return find_windows(self.window_shapes, *arguments)
        return scaled_pixels(*arguments)

    def fit_inputs(self, observations: Tensor) -> None:
        if not self.settings.network.normalize or self.spaces.table_rows:
            return
        if self.parts:
            self.parts.fit(observations)
        elif self.spaces.kind == "image":
            frames = observations[:, -1].flatten(1).float()
            self.mean_frame[:] = frames.median(0).values if self.has_background else frames.mean(0)
        else:
            spread, self.mean_frame[:] = torch.std_mean(observations, dim=0)
            self.frame_scale[:] = fitted_scale(spread, self.mean_frame)

    def get_state(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        try:
            self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        except RuntimeError:
            raise QfleetError("the saved weights do not fit the network of the settings") from None


def has_image_torso(settings: Settings, spaces: Spaces) -> bool:
    return spaces.kind == "image" and not settings.network.module


def uses_bfloat16(settings: Settings, device: torch.device) -> bool:
    """Only on a GPU that has it. PyTorch's emulation is slower than full precision."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return settings.network.mixed_precision and has_bfloat16


def scaled_pixels(
    pixels: Tensor, mean_frame: Tensor, scale: float, offsets: Tensor | None, is_background: bool
) -> Tensor:
    inputs = pixels.transpose(1, 2).float() - mean_frame[:, None]
    # Rounded to an even number, so that a CPU's kernels can hold half of it in a byte.
    inputs = (2 * (inputs / 2).floor() if is_background else inputs) * scale
    if offsets is not None:
        places = torch.arange(FRAME_BYTES, device=pixels.device) - offsets[:, None]
        inputs = inputs.take_along_dim((places % FRAME_BYTES)[:, :, None], dim=1)
    return inputs.contiguous().view(-1, *FRAME_SHAPE, STACK_FRAMES).permute(0, 3, 1, 2)
