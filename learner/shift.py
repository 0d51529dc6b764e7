"""Random shifts of the input (Kostrikov et al. 2021): what is learned at one spot holds nearby."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Each part of a batch shares an offset, which is several times quicker than one for each sample.
_PARTS = 8


def randomly_shifted(inputs: Tensor, most_pixels: int, rng: np.random.Generator) -> Tensor:
    if most_pixels == 0:
        return inputs
    parts = []
    for part in inputs.chunk(_PARTS):
        right, down = rng.integers(-most_pixels, most_pixels, size=2, endpoint=True).tolist()
        parts.append(functional.pad(part, (right, -right, down, -down)))
    return torch.cat(parts)
