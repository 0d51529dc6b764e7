"""Random network distillation (Burda et al. 2019): the reward is a predictor's error.

qfleet train maze --bonus.reward rnd:RND
"""

import math

import torch
from torch import nn
from torch.nn import functional

UNITS, LEARNING_RATE = 64, 0.5


class RND(nn.Module):
    def __init__(self, settings, spaces):
        super().__init__()
        self.spaces = spaces
        size = {"image": 21 * 21, "discrete": spaces.size}.get(spaces.kind)
        size = size or math.prod(spaces.frame_shape)
        self.target, self.predictor = (
            nn.Sequential(nn.Linear(size, UNITS), nn.ReLU(), nn.Linear(UNITS, UNITS))
            for _ in range(2)
        )
        # The count, the sum and the sum of squares of all inputs so far.
        self.register_buffer("sums", torch.zeros(3, size, dtype=torch.float64))

    def forward(self, frames):
        inputs = self.whitened(torch.from_numpy(frames))
        errors = (self.predictor(inputs) - self.target(inputs).detach()).square().mean(dim=1)
        self.zero_grad()
        errors.mean().backward()
        nn.utils.clip_grad_norm_(self.predictor.parameters(), 1)
        torch.optim.SGD(self.predictor.parameters(), LEARNING_RATE).step()
        return errors.detach().numpy()

    def whitened(self, frames):
        if self.spaces.kind == "image":
            frames = functional.avg_pool2d(frames.float(), 4)
        elif self.spaces.kind == "discrete":
            frames = functional.one_hot(frames, self.spaces.size)
        inputs = frames.flatten(1).double()
        self.sums += torch.stack([inputs**power for power in range(3)]).sum(dim=1)
        mean, square = self.sums[1:] / self.sums[0]
        deviation = (square - mean**2).clamp(min=1e-8).sqrt()
        return ((inputs - mean) / deviation).clamp(-5, 5).float()

    def get_state(self):
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def set_state(self, state):
        self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
