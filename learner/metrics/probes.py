"""What a batch shows of the policy's network."""

import torch

from qfleet.agent.networks import QNetwork
from qfleet.core import SCORE
from qfleet.learner.device.batches import RawBatch
from qfleet.learner.losses import allowed

# Of the mean activation in the layer, as in Sokar et al. 2023.
_DORMANT_SHARE = 0.025


@torch.no_grad()
def probe(network: QNetwork, batch: RawBatch) -> dict[str, float]:
    inputs, scalars = network.inputs(batch.observations), {}
    if network.spaces.num_actions > 1:
        best, second = allowed(network(inputs), batch.masks)[:, SCORE].topk(2).values.T
        if len(gaps := (best - second)[second.isfinite()]):
            scalars["diagnostics/action_gap"] = gaps.mean().item()
    if not (network.settings.network.is_linear or network.settings.network.module):
        activity = network.features(inputs).abs().mean(dim=0)
        is_dormant = activity <= _DORMANT_SHARE * activity.mean()
        scalars["diagnostics/dormant_share"] = is_dormant.float().mean().item()
    return scalars
