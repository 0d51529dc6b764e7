"""From a draw to tensors on the device, with the frames from the cache or else from Redis."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qfleet.core import Array
from qfleet.exploration.rules import ReplayRules
from qfleet.replay.channels import SegmentStore
from qfleet.replay.segment import unpacked_masks
from qfleet.replay.transitions import Draw

from .frame_cache import FrameCache
from .transfers import upload


class RawBatch(NamedTuple):
    observations: Tensor
    next_observations: Tensor
    shifts: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    bounds: Tensor
    head_weights: Tensor
    importance_weights: Tensor
    masks: Tensor = torch.zeros(0, dtype=torch.bool)
    """As (batch, action), whether each is allowed. Empty, if all always are."""
    next_masks: Tensor = masks


class BatchLoader:
    def __init__(self, cache: FrameCache, store: SegmentStore, rules: ReplayRules) -> None:
        self._cache, self._store, self._rules = cache, store, rules

    def load(self, draw: Draw, shifts: Array) -> RawBatch:
        transitions, device = draw.transitions, self._cache.device
        observations, next_observations = self._observations(transitions)
        batch = RawBatch(
            observations=observations,
            next_observations=next_observations,
            shifts=upload(shifts, device),
            actions=upload(transitions["action"].astype(np.int64), device),
            returns=upload(transitions["returns"].copy(), device),
            discounts=upload(transitions["discounts"].copy(), device),
            bounds=upload(transitions["bounds"].copy(), device),
            head_weights=upload(self._rules.head_weights(draw), device),
            importance_weights=upload(draw.importance_weights, device),
        )
        if not self._cache.spaces.has_masks:
            return batch
        masks = upload(unpacked_masks(transitions["masks"], self._cache.spaces), device)
        return batch._replace(masks=masks[:, 0].contiguous(), next_masks=masks[:, 1].contiguous())

    def _observations(self, transitions: Array) -> Tensor:
        """The observations, and then the next observations."""
        first, device = transitions["frame_number"], self._cache.device
        missing = np.flatnonzero(~self._cache.holds(first))
        if len(missing) == len(transitions):
            return upload(self._store.observations(self._cache.spaces, transitions), device)
        next_first = first + (transitions["next_frame"] - transitions["frame"])
        stacks = self._cache.stacks(np.stack([first, next_first]))
        if len(missing):
            fetched = self._store.observations(self._cache.spaces, transitions[missing])
            stacks.index_copy_(1, upload(missing, device), upload(fetched, device))
        return stacks
