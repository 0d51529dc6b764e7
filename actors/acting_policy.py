"""The values that actors choose by."""

import numpy as np
import torch

from qfleet.agent.cpu import can_compile
from qfleet.agent.cpu.lean_policy import LeanPolicy
from qfleet.agent.policy import Policy
from qfleet.core import Array, Settings, Spaces


def make_acting_policy(
    settings: Settings, spaces: Spaces, rng: np.random.Generator
) -> "ActingPolicy":
    policy = ExploringPolicy(settings, spaces, rng)
    is_plain = settings.network.quantiles == 1 and not settings.network.noisy
    has_kernels = spaces.kind == "image" and can_compile(policy.network.torso)
    return LeanPolicy(policy.network) if is_plain and has_kernels else policy


class ExploringPolicy(Policy):
    """Any network, with fresh noise in its noisy layers and with the exploration function."""

    def __init__(self, settings: Settings, spaces: Spaces, rng: np.random.Generator) -> None:
        super().__init__(settings, spaces)
        self._rng = rng

    @torch.no_grad()
    def head_values(self, observations: Array) -> Array:
        """Every head's values, as (batch, head, action)."""
        network = self.network
        network.resample_noise(self._rng)
        inputs = network.inputs(torch.from_numpy(observations))
        return network.optimistic(network(inputs), inputs).numpy()


type ActingPolicy = ExploringPolicy | LeanPolicy
