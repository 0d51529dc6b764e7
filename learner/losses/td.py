"""The update rule. Q-values are (batch, head, action); most else is (batch, head)."""

import torch
from torch import Tensor
from torch.nn import functional


def best_actions(q_chooser: Tensor, head_units: Tensor) -> Tensor:
    """argmax_a Q_chooser(s', a), for each head

    The chooser is the online network in Double DQN, and otherwise the target network. The score
    head chooses for itself; the novelty head follows what is best for score and novelty together.
    `head_units` is (head, 1): what a unit of each head's values is worth in score.
    """
    return (q_chooser * head_units).cumsum(dim=1).argmax(dim=2)


def taken(predictions: Tensor, actions: Tensor) -> Tensor:
    """Of Q-values or distributions, those of the given actions, which are (batch, head or 1)."""
    places = actions.view(*actions.shape, *[1] * (predictions.dim() - 2))
    return predictions.take_along_dim(places, dim=2).squeeze(2)


def td_targets(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """y = R + gamma^n Q_target(s', a')"""
    return returns + discounts * next_values


def huber(errors: Tensor) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


def squared(errors: Tensor) -> Tensor:
    """Its gradient step is w += alpha (y - Q) f."""
    return errors.square() / 2


def projected(values: Tensor, probabilities: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
    """Each value's mass goes to the two nearest atoms of the support, which is (head, atom).

    Equation 7 of Bellemare, Dabney and Munos 2017. That keeps the mean, but for what lies beyond
    the support's ends, so this also returns how much is cut off there.
    """
    within = values.clamp(support[:, :1], support[:, -1:])
    spacing = (support[:, 1] - support[:, 0])[:, None, None]
    shares = (1 - (within[:, :, None, :] - support[:, :, None]).abs() / spacing).clamp(min=0)
    cut = ((values - within).abs() * probabilities).sum(dim=2)
    return (shares * probabilities[:, :, None, :]).sum(dim=3), cut


def kl_divergence(targets: Tensor, log_probabilities: Tensor) -> Tensor:
    return functional.kl_div(log_probabilities, targets, reduction="none").sum(dim=2)


def weighted_mean(losses: Tensor, sample_weights: Tensor, head_weights: Tensor) -> Tensor:
    return (sample_weights * (losses * head_weights).sum(dim=1)).mean()


def table_step_shares(
    visits: Tensor, states: Tensor, actions: Tensor, alpha: Tensor, decay_visits: int
) -> Tensor:
    """The share of the learning rate that each sample gets: c / (c + n - 1) at its entry's visit n.

    Samples of one entry in one batch all start from its old value. So that together they cannot
    overshoot, their rates add up to 1 at most.
    """
    ones = torch.ones_like(states)
    repeats = torch.zeros_like(visits).index_put_((states, actions), ones, accumulate=True)
    most = 1 / (alpha * repeats[states, actions])
    if not decay_visits:
        return most.clamp(max=1)
    return most.minimum(decay_visits / (decay_visits + visits[states, actions].clamp(min=1) - 1))
