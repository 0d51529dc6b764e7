"""HL-Gauss (Imani and White 2018; Farebrother et al. 2024): regression as classification."""

from torch import Tensor
from torch.nn import functional

SIGMA_BINS = 0.75


def histogram_loss(
    log_probabilities: Tensor, targets: Tensor, bins: Tensor
) -> tuple[Tensor, Tensor]:
    """KL(N(y, sigma^2) || p) over the bins, and how far each target y lies beyond them."""
    within = targets.clamp(bins[0], bins[-1])
    sigma = SIGMA_BINS * (bins[1] - bins[0])
    gaussians = (-((bins - within[:, None]) / sigma).square() / 2).log_softmax(dim=1)
    kl = functional.kl_div(log_probabilities, gaussians, reduction="none", log_target=True)
    return kl.sum(dim=1), (targets - within).abs()
