"""What a loss is given, and what it gives. Q-values are (batch, head, action)."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qfleet.agent.networks import Inputs, QNetwork, Values
from qfleet.core import NOVELTY
from qfleet.learner.device.batches import RawBatch

# What the learner reads from each update. Any other scalar is only charted, and may be NaN.
READINGS = "priorities", "td_loss", "gradient_norm"


class Batch(NamedTuple):
    observations: Inputs
    """Scaled and shifted, as the networks take them."""
    next_observations: Inputs
    actions: Tensor
    returns: Tensor
    """As (batch, head): the discounted sum of up to n rewards."""
    discounts: Tensor
    """As (batch, head): gamma to the number of rewards summed, or 0 where the episode ended."""
    head_weights: Tensor
    """As (batch, head): how much each step has to teach each head."""
    reward_unit: Tensor
    """The largest size that a reward has had."""
    next_values: Values | None
    """The target network's, if there is one. They are found beside the update before."""
    raw: RawBatch


class Loss(NamedTuple):
    losses: Tensor
    """One for each sample. The learner applies the importance weights."""
    priorities: Tensor
    """The size of each sample's error."""
    scalars: Mapping[str, Tensor | float] = {}
    """The mean of each is charted as `losses/NAME`."""
    targets: Tensor | None = None
    """As (batch, head), for the scale of the values to follow. Unless given, the TD targets."""

    def logging(self, **scalars: Tensor | float) -> "Loss":
        return self._replace(scalars={**self.scalars, **scalars})

    def plus(self, **terms: Tensor) -> "Loss":
        """Adds terms to the losses, and charts each under its name."""
        return self._replace(losses=sum(terms.values(), self.losses)).logging(**terms)


type LossFunction = Callable[[Batch, QNetwork, QNetwork], Loss]


def taken(predictions: Tensor, actions: Tensor) -> Tensor:
    """Of Q-values or distributions, those of the actions, which are (batch) or (batch, head)."""
    places = actions.view(*actions.shape, *[1] * (predictions.dim() - actions.dim()))
    return predictions.take_along_dim(places, dim=2).squeeze(2)


def huber(errors: Tensor) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def mean_q(values: Values, actions: Tensor) -> dict[str, Tensor]:
    means = taken(values.q.detach(), actions).mean(dim=0).unbind()
    return dict(zip(["q_values", "novelty_q_values"], means, strict=False))


def allowed(q: Tensor, masks: Tensor) -> Tensor:
    """With -inf for each action that is not allowed."""
    return q.masked_fill(~masks[:, None], -torch.inf) if masks.numel() else q


def best_actions(q: Tensor, reward_unit: Tensor) -> Tensor:
    """argmax_a Q(s', a) for score. Novelty follows what is best for both heads together."""
    score, novelty = q[:, :NOVELTY], q[:, NOVELTY:]
    return torch.cat([score, score + reward_unit * novelty], dim=1).argmax(dim=2)


@torch.no_grad()
def bootstrap(batch: Batch, online: QNetwork) -> tuple[Values, Tensor]:
    """The target network's values of s', and the action a' that each head takes there.

    In Double DQN the online network chooses that action, and otherwise the target network.
    """
    settings, inputs = online.settings, batch.next_observations
    if settings.network.is_users:  # It may have dropout, or keep statistics of its batches.
        online.eval()
    q, distributions, support = batch.next_values or online.predict(inputs)
    chooser = q = online.optimistic(q, inputs)
    if settings.learner.double:
        latest = online.predict(inputs)
        chooser = online.optimistic(latest.q, inputs)
        if settings.bonus.has("online-bootstrap"):  # Novelty is gone before the next sync.
            q = torch.cat([q[:, :NOVELTY], chooser[:, NOVELTY:]], dim=1)
            if distributions.shape[1] > NOVELTY:
                novelty = latest.distributions[:, NOVELTY:]
                distributions = torch.cat([distributions[:, :NOVELTY], novelty], dim=1)
    if settings.network.is_users:
        online.train()
    next_actions = best_actions(allowed(chooser, batch.raw.next_masks), batch.reward_unit)
    return Values(q, distributions, support), next_actions
