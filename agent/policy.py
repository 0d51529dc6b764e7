"""A Q-network, used for acting."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import numpy.typing as npt
import safetensors.numpy
import torch
from torch import Tensor, nn

from qfleet.core import SCORE, Array, QfleetError, Settings, Spaces, user_code
from qfleet.core.spaces import greedy

from .networks import Inputs, QNetwork
from .saved_policies import read_policy


class Policy(nn.Module):
    """Takes batches of observations, as `Adapter` gives them and as `spaces` describes them."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        super().__init__()
        self.settings = settings
        self.spaces = spaces
        self.network = QNetwork(settings, spaces)
        self.steps = 0
        """How many a loaded policy was trained for."""
        self.is_trained = True
        self.eval()

    def forward(self, observations: Tensor) -> Tensor:
        """`q_values` in plain PyTorch, which can be traced and has gradients."""
        values: Tensor = self.network(self.network.inputs(observations, is_plain=True))
        return values[:, SCORE]

    def act(self, observations: npt.ArrayLike, masks: npt.ArrayLike | None = None) -> Array:
        """For each observation, the best in expected score of the actions that its mask allows."""
        q = self.q_values(observations)
        if masks is None:
            return greedy(q, self._tried_actions(observations) if self.spaces.has_masks else None)
        allowed = np.asarray(masks, bool)
        if allowed.shape != q.shape or not allowed.any(axis=1).all():
            raise ValueError(f"masks should have the shape {q.shape}, and each allow an action")
        return greedy(q, allowed)

    @torch.inference_mode()
    def q_values(self, observations: npt.ArrayLike) -> Array:
        """The score head's values, as (batch, action)."""
        values: Array = self.network(self._inputs(observations))[:, SCORE].numpy()
        return values

    def load_weights(self, encoded: bytes) -> None:
        self.network.set_state(safetensors.numpy.load(encoded))

    def check_spaces(self, spaces: Spaces) -> None:
        if spaces != self.spaces:
            raise QfleetError(f"the policy is for {self.spaces}, and the environment has {spaces}")

    def _tried_actions(self, observations: npt.ArrayLike) -> Array:
        """The value of an action that was never allowed means nothing."""
        if not self.settings.network.is_table:
            raise ValueError("this policy was trained with action masks, so `act` needs masks=")
        rows = self._inputs(observations)
        assert isinstance(rows, Tensor)
        return self.network.visits[rows].numpy() > 0

    def _inputs(self, observations: npt.ArrayLike) -> Inputs:
        batch = np.asarray(observations)
        shape, dtype = self.spaces.observation_shape, self.spaces.frame_dtype
        is_castable = np.can_cast(batch.dtype, dtype, "same_kind")
        if batch.ndim == 0 or batch.shape[1:] != shape or not is_castable:
            raise ValueError(
                f"observations should be {dtype} of shape ({', '.join(map(str, ['batch', *shape]))}"
                f"), not {batch.dtype} of shape {batch.shape}"
            )
        return self.network.inputs(torch.from_numpy(np.require(batch, dtype, ["C", "W"])))


def load_policy(
    path: str | os.PathLike[str],
    best: bool = False,
    trust: Iterable[str] = (),
    step: int | None = None,
) -> Policy:
    """An export's policy, or a run's: its latest, its best, or the one that it kept at a step.

    If it has a network of its user's own, `trust` must hold its `module:function`.
    """
    user_code.trust(trust)
    saved = read_policy(Path(path), best, step)
    policy = Policy(saved.settings, saved.spaces)
    policy.network.set_state(saved.arrays)
    policy.steps, policy.is_trained = saved.steps, saved.is_trained
    return policy
