"""The two parts of each Q-network: a torso, and the output layer that reads it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from qfleet.core import QfleetError, Spaces
from qfleet.core.parts import TORSOS, load_part
from qfleet.core.settings import NetworkSettings
from qfleet.core.spaces import Shape
from qfleet.core.user_code import blaming

from .encoders import flat_size
from .inputs import Parts
from .noisy import NoisyLinear
from .quantiles import ImplicitQuantiles
from .torsos import dense_layer

_QUANTILE_UNITS = 512


def make_layers(
    settings: NetworkSettings, spaces: Spaces, heads: int
) -> tuple[nn.Module, nn.Module]:
    """The output is flat: for each head, for each action, for each atom."""
    outputs = (spaces.num_actions + settings.dueling) * sum(settings.atoms_by_head(heads))
    if settings.module:
        shape = spaces.input_shape or (spaces.size,)
        network, width = _tried(settings.module, _zeros(shape), shape, outputs)
        if width != (outputs,):
            raise QfleetError(
                f"{settings.module} was asked for {outputs} outputs, and gave a batch of 2 the "
                f"shape {(2, *width)}"
            )
        return _PlainInputs(spaces), network
    torso, width = _tried(settings.torso, _zeros(spaces.input_shape), settings, spaces)
    if settings.is_linear:
        return torso, _linear(spaces, heads, outputs)
    if len(width) != 1:
        raise QfleetError(f"{settings.torso} should give (batch, features), not {(2, *width)}")
    if settings.quantiles == 1:
        return torso, _output_layer(settings, width[0], outputs)
    units = settings.hidden_sizes(_QUANTILE_UNITS)[-1]
    layers = [*dense_layer(settings, width[0], units), _output_layer(settings, units, outputs)]
    return torso, ImplicitQuantiles(width[0], settings.quantiles, layers)


def _output_layer(settings: NetworkSettings, inputs: int, outputs: int) -> nn.Module:
    if settings.noisy:  # Smaller weights would be drowned by their noise.
        return NoisyLinear(inputs, outputs)
    output = nn.Linear(inputs, outputs)
    with torch.no_grad():
        output.weight *= 0.1
        output.bias.zero_()
    return output


def _zeros(shape: Shape | dict[str, Shape]) -> Parts:
    """A batch of 2. An input without a shape is a state's number."""
    if isinstance(shape, dict):
        return {name: torch.zeros(2, *it) for name, it in shape.items()}
    return torch.zeros(2, *shape, dtype=torch.float32 if shape else torch.int64)


def _tried(name: str, inputs: Parts, *arguments: object) -> tuple[nn.Module, tuple[int, ...]]:
    """The module that `name` makes, and the shape of what it gives for one input."""
    with blaming(name), torch.no_grad():
        module = load_part(name, TORSOS)(*arguments)
        if not isinstance(module, nn.Module):
            raise QfleetError(f"{name} should return a torch.nn.Module, not {module!r}")
        shape = tuple(module.eval()(inputs).shape[1:])
    if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
        raise QfleetError(f"{name} has state that is not finite; give a mask persistent=False")
    return module.train(), shape


def _linear(spaces: Spaces, heads: int, outputs: int) -> nn.Module:
    """Q(s, a) = w . f(s, a), with w = 0 at first."""
    layer: nn.Module
    if spaces.table_rows:
        # A table: with an indicator for each state and action, the product is a look-up.
        layer = nn.Embedding(spaces.table_rows, outputs)
    elif spaces.kind == "features":
        layer = _SharedWeights(spaces, heads, outputs)
    else:
        layer = nn.Linear(flat_size(spaces), outputs)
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

    def forward(self, inputs: Parts) -> Parts:
        if isinstance(inputs, dict):
            return {name: part.contiguous() for name, part in inputs.items()}
        values = functional.one_hot(inputs, self._states) if self._states else inputs
        return values.float().contiguous()
