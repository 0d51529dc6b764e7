"""Munchausen DQN and Munchausen IQN (Vieillard et al. 2020)."""

import torch

from qfleet.agent.networks import QNetwork
from qfleet.core import NOVELTY

from .batch import Batch, Loss, allowed, taken
from .quantile import quantile_regression, quantile_targets
from .td import regression, td_targets

# For rewards of size 1.
ALPHA, TAU, LEAST_LOG_POLICY = 0.9, 0.03, -1


def munchausen_loss(batch: Batch, online: QNetwork, target: QNetwork) -> Loss:
    """y = R + alpha [tau ln pi(a|s)] + gamma^n sum_a' pi(a'|s') (Z(s', a') - tau ln pi(a'|s'))

    The policy pi is the softmax of the target network's Q / tau. Novelty keeps its usual target.
    """
    has_quantiles, tau = online.settings.network.quantiles > 1, TAU * batch.reward_unit
    with torch.no_grad():
        logits = allowed(target(batch.observations) / tau, batch.raw.masks)
        log_policy = taken(logits.log_softmax(dim=2), batch.actions)
        bonus = ALPHA * (tau * log_policy).maximum(LEAST_LOG_POLICY * batch.reward_unit)
        q, quantiles, _ = batch.next_values or target.predict(batch.next_observations)
        next_policy = allowed(q / tau, batch.raw.next_masks).softmax(dim=2)[..., None]
        weighted = next_policy * (quantiles if has_quantiles else q[..., None])
        soft_values = (weighted - tau * next_policy.xlogy(next_policy)).sum(dim=2)
        targets = (batch.returns + bonus)[..., None] + batch.discounts[..., None] * soft_values
        if online.heads > NOVELTY:
            usual = (quantile_targets if has_quantiles else td_targets)(batch, online)
            targets[:, NOVELTY:] = usual.view_as(targets)[:, NOVELTY:]
    if has_quantiles:
        return quantile_regression(batch, online, targets)
    return regression(batch, online, targets.squeeze(2).maximum(batch.raw.bounds))
