"""Conservative Q-learning (Kumar et al. 2020) pushes down the values of actions not taken.

qfleet train CartPole-v1 --learner.loss cql:loss
"""

from qfleet.core import SCORE
from qfleet.learner.losses import taken, td_loss

ALPHA = 0.1


def loss(batch, online, target):
    # In the scale that the errors have, so that ALPHA suits rewards of any size.
    q = online(batch.observations) / online.value_scale
    penalty = q.logsumexp(dim=2) - taken(q, batch.actions)
    return td_loss(batch, online, target).plus(cql=ALPHA * penalty[:, SCORE])
