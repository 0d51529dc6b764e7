"""Munchausen DQN (Vieillard et al. 2020) adds the log-policy to the reward.

qfleet train CartPole-v1 --learner.loss munchausen:loss --n-steps 1
"""

import torch

from qfleet.core import SCORE
from qfleet.learner.losses import allowed, regression, taken, td_targets

ALPHA, TAU, LEAST_LOG_POLICY = 0.9, 0.03, -1


def loss(batch, online, target):
    with torch.no_grad():
        # The paper's numbers are for rewards of size 1.
        unit = batch.reward_unit
        q = allowed(target(batch.observations) / unit, batch.raw.masks)
        next_q = allowed(target(batch.next_observations) / unit, batch.raw.next_masks)
        log_policy = TAU * taken((q / TAU).log_softmax(dim=2), batch.actions)
        soft_value = TAU * (next_q / TAU).logsumexp(dim=2)
        bonus = ALPHA * log_policy.clamp(LEAST_LOG_POLICY, 0)
        munchausen = batch.returns + unit * (bonus + batch.discounts * soft_value)
        # The novelty head, if there is one, keeps its usual target.
        targets = td_targets(batch, online)
        targets[:, SCORE] = munchausen[:, SCORE]
    return regression(batch, online, targets).logging(munchausen=bonus[:, SCORE])
