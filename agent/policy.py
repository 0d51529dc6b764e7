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

from .networks import QNetwork


class Policy:
    """Takes batches of observations: state numbers, vectors, or uint8 stacks of 4 x 84 x 84."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.network = QNetwork(settings, spaces).eval()
        self.steps = 0
        """How many a loaded policy was trained for."""
        self.is_trained = True

    def act(self, observations: npt.ArrayLike) -> Array:
        """The action with the best expected score, for each observation."""
        actions: Array = self.q_values(observations).argmax(axis=1)
        return actions

    @torch.inference_mode()
    def q_values(self, observations: npt.ArrayLike) -> Array:
        """The score head's values, as (batch, action)."""
        inputs = self.network.inputs(torch.from_numpy(self._checked(np.asarray(observations))))
        values: Array = self.network(inputs)[:, SCORE].numpy()
        return values

    def load_weights(self, encoded: bytes) -> None:
        self.network.set_state(safetensors.numpy.load(encoded))

    def check_spaces(self, spaces: Spaces) -> None:
        if spaces != self.spaces:
            raise QfleetError(f"the policy is for {self.spaces}, and the environment has {spaces}")

    def _checked(self, batch: Array) -> Array:
        shape, dtype = self.spaces.observation_shape, self.spaces.frame_dtype
        is_castable = np.can_cast(batch.dtype, dtype, "same_kind")
        if batch.ndim == 0 or batch.shape[1:] != shape or not is_castable:
            raise ValueError(
                f"observations should be {dtype} of shape ({', '.join(map(str, ['batch', *shape]))}"
                f"), not {batch.dtype} of shape {batch.shape}"
            )
        return np.require(batch, dtype, ["C", "W"])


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
