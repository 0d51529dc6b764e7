"""The temporal-difference loss. Targets and errors are (batch, head)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from qfleet.agent.networks import QNetwork
from qfleet.core import QfleetError

from .batch import Batch, Loss, Values, bootstrap, taken
from .categorical import categorical_loss


def huber(errors: Tensor) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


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
    """Moves Q(s, a) to the targets: by the Huber loss on clipped rewards, or else the squared."""
    if online.settings.network.atoms > 1:
        raise QfleetError("a regression learns plain values: set network.atoms to 1")
    penalty = penalty or (huber if online.settings.clip_rewards else squared)
    values = Values.of(online, batch.observations)
    errors = (targets - taken(values.q, batch.actions)) / online.value_scale.T
    return Loss(
        losses=(penalty(errors) * batch.head_weights).sum(dim=1),
        priorities=(errors.abs() * batch.head_weights).sum(dim=1),
        scalars=values.mean_q(batch.actions),
        targets=targets,
    )


def td_loss(
    batch: Batch,
    online: QNetwork,
    target: QNetwork,
    penalty: Callable[[Tensor], Tensor] | None = None,
) -> Loss:
    if online.settings.network.atoms > 1:
        return categorical_loss(batch, online, target)
    return regression(batch, online, td_targets(batch, online), penalty)


huber_loss, squared_loss = partial(td_loss, penalty=huber), partial(td_loss, penalty=squared)
