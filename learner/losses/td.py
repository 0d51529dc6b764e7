"""The temporal-difference loss. Targets and errors are (batch, head)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from qfleet.agent.networks import QNetwork
from qfleet.core import NOVELTY, SCORE, QfleetError

from .batch import Batch, Loss, bootstrap, huber, mean_q, taken
from .categorical import categorical_loss
from .histogram import histogram_loss
from .quantile import quantile_regression, quantile_targets


def squared(errors: Tensor) -> Tensor:
    """Its gradient step is w += alpha (y - Q) f."""
    return errors.square() / 2


def td_targets(batch: Batch, online: QNetwork) -> Tensor:
    """y = R + gamma^n Q_target(s', a'), or the step's self-imitation bound if that is more."""
    next_values, next_actions = bootstrap(batch, online)
    targets = batch.returns + batch.discounts * taken(next_values.q, next_actions)
    return targets.maximum(batch.raw.bounds)


def regression(
    batch: Batch,
    online: QNetwork,
    targets: Tensor,
    penalty: Callable[[Tensor], Tensor] | None = None,
) -> Loss:
    """Moves Q(s, a) to the targets: by the Huber loss on clipped rewards, or else the squared.

    Where the score's values are histograms, those are moved by HL-Gauss.
    """
    if online.settings.network.learns_distributions:
        raise QfleetError("a regression learns means: set network.atoms and network.quantiles to 1")
    penalty = penalty or (huber if online.settings.clip_rewards else squared)
    values = online.predict(batch.observations)
    errors = (targets - taken(values.q, batch.actions)) / online.value_scale.T
    losses, scalars = penalty(errors), mean_q(values, batch.actions)
    if online.settings.network.bins > 1:
        predicted = taken(values.distributions, batch.actions)[:, SCORE]
        kl, scalars["cut_off"] = histogram_loss(predicted, targets[:, SCORE], values.support[SCORE])
        losses = torch.cat([kl[:, None], losses[:, NOVELTY:]], dim=1)
    priorities = (errors.abs() * batch.head_weights).sum(dim=1)
    return Loss((losses * batch.head_weights).sum(dim=1), priorities, scalars, targets)


def td_loss(
    batch: Batch,
    online: QNetwork,
    target: QNetwork,
    penalty: Callable[[Tensor], Tensor] | None = None,
) -> Loss:
    if online.settings.network.atoms > 1:
        return categorical_loss(batch, online, target)
    if online.settings.network.quantiles > 1:
        return quantile_regression(batch, online, quantile_targets(batch, online))
    return regression(batch, online, td_targets(batch, online), penalty)


huber_loss, squared_loss = partial(td_loss, penalty=huber), partial(td_loss, penalty=squared)
