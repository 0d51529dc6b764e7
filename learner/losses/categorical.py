"""The categorical loss of Bellemare, Dabney and Munos 2017."""

from torch import Tensor
from torch.nn import functional

from qfleet.agent.networks import QNetwork
from qfleet.core import SCORE

from .batch import Batch, Loss, bootstrap, mean_q, taken


def categorical_loss(batch: Batch, online: QNetwork, _: QNetwork) -> Loss:
    next_values, next_actions = bootstrap(batch, online)
    probabilities = taken(next_values.distributions, next_actions).exp()
    moved = batch.returns[..., None] + batch.discounts[..., None] * next_values.support
    values = online.predict(batch.observations)
    targets, cut = projected(moved, probabilities, values.support)
    kl = functional.kl_div(taken(values.distributions, batch.actions), targets, reduction="none")
    losses = (kl.sum(dim=2) * batch.head_weights).sum(dim=1)
    scalars = mean_q(values, batch.actions) | {"cut_off": cut[:, SCORE]}
    return Loss(losses, losses.abs(), scalars, (moved * probabilities).sum(dim=2))


def projected(values: Tensor, probabilities: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 7: each value's mass goes to the two nearest atoms of the support (head, atom).

    That keeps the mean, but for what lies beyond the ends, so this also returns what is cut off.
    """
    within = values.clamp(support[:, :1], support[:, -1:])
    spacing = (support[:, 1] - support[:, 0])[:, None, None]
    shares = (1 - (within[:, :, None, :] - support[:, :, None]).abs() / spacing).clamp(min=0)
    cut = ((values - within).abs() * probabilities).sum(dim=2)
    return (shares * probabilities[:, :, None, :]).sum(dim=3), cut
