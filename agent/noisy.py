"""Noisy layers with factorised Gaussian noise (Fortunato et al. 2018)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

FIRST_SIGMA = 0.5


class NoisyLinear(nn.Linear):
    """y = (W + sigma_W * noise_out noise_in^T) x + b + sigma_b * noise_out

    Until the first `resample` there is no noise, which is how evaluation plays.
    """

    noise_in: Tensor
    noise_out: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        sigma = FIRST_SIGMA / inputs**0.5
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))
        self.register_buffer("noise_in", torch.zeros(inputs), persistent=False)
        self.register_buffer("noise_out", torch.zeros(outputs), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        spread = functional.linear(x * self.noise_in, self.weight_sigma, self.bias_sigma)
        return super().forward(x) + spread * self.noise_out

    def resample(self, rng: np.random.Generator) -> None:
        for noise in self.noise_in, self.noise_out:
            normal = torch.from_numpy(rng.standard_normal(len(noise), np.float32))
            noise.copy_(normal.sign() * normal.abs().sqrt(), non_blocking=True)
