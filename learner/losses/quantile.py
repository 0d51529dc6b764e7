"""The quantile Huber loss of Dabney et al. 2018, with kappa = 1."""

from torch import Tensor

from qfleet.agent.networks import QNetwork

from .batch import Batch, Loss, bootstrap, huber, mean_q, taken


def quantile_targets(batch: Batch, online: QNetwork) -> Tensor:
    """y_j = R + gamma^n Z_j(s', a')"""
    next_values, next_actions = bootstrap(batch, online)
    next_quantiles = taken(next_values.distributions, next_actions)
    return batch.returns[..., None] + batch.discounts[..., None] * next_quantiles


def quantile_regression(batch: Batch, online: QNetwork, targets: Tensor) -> Loss:
    """Equation 3: sum_i mean_j |tau_i - [d_ij < 0]| huber(d_ij), with d_ij = y_j - Z_i(s, a).

    The targets y are (batch, head, j).
    """
    values = online.predict(batch.observations)
    quantiles, fractions = taken(values.distributions, batch.actions), values.support
    errors = (targets[:, :, None, :] - quantiles[..., None]) / online.value_scale[..., None]
    tilts = (fractions[:, None] - (errors < 0).float()).abs()
    losses = (tilts * huber(errors)).mean(dim=3).sum(dim=2)
    return Loss(
        losses=(losses * batch.head_weights).sum(dim=1),
        priorities=(errors.abs().mean(dim=(2, 3)) * batch.head_weights).sum(dim=1),
        scalars=mean_q(values, batch.actions),
        targets=targets.mean(dim=2),
    )
