"""From the setting to the loss. A user's own is checked at each call."""

import copy
from functools import partial

from torch import Tensor, nn

from qfleet.agent.networks import QNetwork
from qfleet.core import QfleetError
from qfleet.core.parts import LOSSES, load_part
from qfleet.core.user_code import blaming

from .batch import READINGS, Batch, Loss, LossFunction


def make_loss(network: QNetwork) -> tuple[LossFunction, nn.Module]:
    """The loss, and the module that holds its parameters. A class gets a copy of the network."""
    name = network.settings.learner.loss
    loss = load_part(name, LOSSES)
    if isinstance(loss, type) and not issubclass(loss, nn.Module):
        raise QfleetError(f"{name} should be a torch.nn.Module, so that it is trained and saved")
    with blaming(name):  # A copy, so that the trial before the run leaves the user's as it was.
        loss = loss(copy.deepcopy(network)) if isinstance(loss, type) else copy.deepcopy(loss)
    module = loss if isinstance(loss, nn.Module) else nn.Module()
    return loss if name in LOSSES else partial(_checked, name, loss), module


def _checked(name: str, loss: LossFunction, batch: Batch, *networks: QNetwork) -> Loss:
    with blaming(name):
        result = loss(batch, *networks)
    if not (isinstance(result, tuple) and 2 <= len(result) <= len(Loss._fields)):
        raise QfleetError(f"{name} should return (losses, priorities, scalars)")
    result, size = Loss(*result), tuple(batch.actions.shape)
    for field, values in ("losses", result.losses), ("priorities", result.priorities):
        found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        if found != size:
            raise QfleetError(f"{name}: {field} should be a tensor of shape {size}, not {found}")
    if not result.losses.requires_grad:
        raise QfleetError(f"{name}: losses should have a gradient, and these are detached")
    for taken in result.scalars.keys() & {*READINGS, "targets"}:
        raise QfleetError(f"{name}: the learner has a scalar {taken!r}; choose another name")
    return result
