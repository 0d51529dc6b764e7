"""An auxiliary loss with parameters of its own: tell the action from the features around it.

qfleet train CartPole-v1 --learner.loss inverse_model:InverseModel
"""

import torch
from torch import nn
from torch.nn import functional

from qfleet.learner.losses import td_loss

WEIGHT = 0.1


class InverseModel(nn.Module):
    def __init__(self, network):
        super().__init__()
        features, actions = network.output.in_features, network.spaces.num_actions
        self.head = nn.Sequential(nn.Linear(2 * features, 64), nn.ReLU(), nn.Linear(64, actions))

    def forward(self, batch, online, target):
        before, after = map(online.features, [batch.observations, batch.next_observations])
        logits = self.head(torch.cat([before, after], dim=1))
        errors = functional.cross_entropy(logits, batch.actions, reduction="none")
        loss = td_loss(batch, online, target).plus(inverse=WEIGHT * errors)
        return loss.logging(inverse_accuracy=logits.argmax(dim=1) == batch.actions)
