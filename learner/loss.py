"""The update rule. Q-values are (batch, head, action); returns and errors are (batch, head)."""

import torch
from torch import Tensor
from torch.nn import functional


def td_targets(returns: Tensor, discounts: Tensor, q_chooser: Tensor, q_target: Tensor) -> Tensor:
    """y = R + gamma^n Q_target(s', argmax_a Q_chooser(s', a))

    The chooser is the online network in Double DQN, and otherwise the target network. The score
    head chooses for itself; the novelty head follows what is best for score and novelty together.
    """
    next_actions = q_chooser.cumsum(dim=1).argmax(dim=2, keepdim=True)
    return returns + discounts[:, None] * q_target.gather(2, next_actions).squeeze(2)


def taken(q: Tensor, actions: Tensor) -> Tensor:
    """Q(s, a)"""
    return q.take_along_dim(actions[:, None, None], dim=2).squeeze(2)


def weighted_huber(errors: Tensor, sample_weights: Tensor, head_weights: Tensor) -> Tensor:
    losses = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return (sample_weights * (losses * head_weights).sum(dim=1)).mean()
