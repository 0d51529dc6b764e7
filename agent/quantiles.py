"""Implicit quantiles (Dabney et al. 2018): the return's quantile at any fraction tau."""

import numpy as np
import torch
from torch import Tensor, nn

COSINES = 64


class ImplicitQuantiles(nn.Module):
    """Z_tau(s, .) = f(features(s) * relu(W cos(pi i tau) + b)), as (batch, output, fraction).

    There is a fraction in each of so many equal parts of [0, 1]. Until the first `resample` it is
    the middle one, which is how evaluation plays.
    """

    fractions: Tensor

    def __init__(self, features: int, quantiles: int, layers: list[nn.Module]) -> None:
        super().__init__()
        self.in_features = features
        self.embedding, self.layers = nn.Linear(COSINES, features), nn.Sequential(*layers)
        middles = (torch.arange(quantiles) + 0.5) / quantiles
        self.register_buffer("fractions", middles, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        frequencies = torch.pi * torch.arange(COSINES, device=features.device)
        embedded = self.embedding((self.fractions[:, None] * frequencies).cos()).relu()
        outputs: Tensor = self.layers(features[:, None] * embedded)
        return outputs.transpose(1, 2)

    def resample(self, rng: np.random.Generator) -> None:
        parts = len(self.fractions)
        drawn = (np.arange(parts) + rng.random(parts)) / parts
        self.fractions.copy_(torch.from_numpy(drawn), non_blocking=True)
