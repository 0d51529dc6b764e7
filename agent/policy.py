"""A Q-network, used for acting."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import numpy.typing as npt
import safetensors.numpy
import torch

from qfleet.core import SCORE, Array, QfleetError, Settings, Spaces, user_code
from qfleet.core.checkpoints import load_best, load_checkpoint
from qfleet.core.config import to_settings
from qfleet.core.exports import Export
from qfleet.core.run_folder import RunFolder
from qfleet.core.spaces import greedy

from .networks import Inputs, QNetwork


class Policy:
    """Takes batches of observations, as `Adapter` gives them and as `spaces` describes them."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.network = QNetwork(settings, spaces).eval()
        self.steps = 0
        """How many a loaded policy was trained for."""
        self.is_trained = True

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
        assert isinstance(rows, torch.Tensor)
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
    path: str | os.PathLike[str], best: bool = False, trust: Iterable[str] = ()
) -> Policy:
    """An export's policy, or a run's latest, or the one that did best during its training.

    If it has a network of its user's own, `trust` must hold its `module:function`.
    """
    user_code.trust(trust)
    folder, export = RunFolder(Path(path)), Export(Path(path))
    if export.exists() and not folder.config.exists():
        if best:
            raise QfleetError(f"{path} is an export, with one policy; only a run has a best one")
        return _exported_policy(export)
    settings = folder.read_settings()
    checkpoint = load_best(folder) if best else None
    if best and not (checkpoint or settings.eval.every_steps):
        raise QfleetError(f"{folder.path} has no evaluation, as its eval.every-steps is 0")
    # Until a trained policy has been evaluated, the latest is the best that is known.
    if not (checkpoint := checkpoint or load_checkpoint(folder, groups=["policy"])):
        raise QfleetError(f"{folder.path} has no checkpoint yet")
    policy = Policy(settings, Spaces.from_description(checkpoint.description))
    policy.network.set_state(checkpoint.groups["policy"])
    policy.steps = checkpoint.description.get("ingest", checkpoint.description)["steps"]
    policy.is_trained = checkpoint.description.get("updates") != 0
    return policy


def _exported_policy(export: Export) -> Policy:
    description, arrays = export.read()
    policy = Policy(to_settings(description.settings), description.spaces)
    policy.network.set_state(arrays)
    policy.steps, policy.is_trained = description.steps, description.is_trained
    return policy
