"""A Q-network, used for acting."""

import os
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from .arrays import OBSERVATION_SHAPE, Array
from .checkpoints import load_best, load_checkpoint
from .errors import QfleetError
from .networks import SCORE, QNetwork
from .run_folder import RunFolder
from .settings import Settings


class Policy:
    """Takes batches of observations: uint8 arrays of shape (batch, 4, 84, 84)."""

    def __init__(self, settings: Settings, num_actions: int) -> None:
        self.settings = settings
        self.network = QNetwork(settings, num_actions)

    def act(self, observations: Array) -> Array:
        """The action with the best expected score, for each observation."""
        actions: Array = self.q_values(observations).argmax(axis=1)
        return actions

    def q_values(self, observations: Array) -> Array:
        """The score head's values, as (batch, action)."""
        return self.head_values(observations)[:, SCORE]

    @torch.inference_mode()
    def head_values(self, observations: Array) -> Array:
        """Every head's values, as (batch, head, action)."""
        observations = np.require(observations, requirements=["C", "W"])
        if observations.shape[1:] != OBSERVATION_SHAPE or observations.dtype != np.uint8:
            raise ValueError(
                "observations should be uint8 of shape (batch, 4, 84, 84), "
                f"not {observations.dtype} of shape {observations.shape}"
            )
        values: Array = self.network(self.network.inputs(torch.from_numpy(observations))).numpy()
        return values

    def load_weights(self, encoded: bytes) -> None:
        self.network.load_state_dict(safetensors.torch.load(encoded))


def load_policy(path: str | os.PathLike[str], best: bool = False) -> Policy:
    """A run's latest policy, or the one that did best in the evaluations during training."""
    folder = RunFolder(Path(path))
    settings = folder.read_settings()
    checkpoint = load_best(folder) if best else load_checkpoint(folder, groups=["policy"])
    if checkpoint is None:
        raise QfleetError(f"{folder.path} has no {'evaluation' if best else 'checkpoint'} yet")
    policy = Policy(settings, checkpoint.description["num_actions"])
    policy.network.set_state(checkpoint.groups["policy"])
    return policy
