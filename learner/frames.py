"""Decoded frames, resident on the learner's device."""

import numpy as np
import torch
from torch import Tensor

from ..agent.arrays import FRAME_BYTES, OBSERVATION_SHAPE, STACK_FRAMES, Array
from .transfers import upload


class FrameRing:
    """Frames are numbered in order of arrival, and the newest `capacity` are held."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self.device = device
        self._added = 0
        # As 64-bit words, which a GPU gathers much faster than bytes.
        self._words = torch.empty((capacity, FRAME_BYTES // 8), dtype=torch.int64, device=device)

    def append(self, frames: Array) -> int:
        """Returns the number of the first."""
        first, self._added = self._added, self._added + len(frames)
        kept = frames[-self.capacity :].reshape(-1, FRAME_BYTES).view(np.int64)
        slots = np.arange(self._added - len(kept), self._added) % self.capacity
        self._words.index_copy_(0, upload(slots, self.device), upload(kept, self.device))
        return first

    def holds(self, numbers: Array) -> Array:
        return (numbers >= self._added - self.capacity) & (numbers < self._added)

    def stacks(self, first_numbers: Array) -> Tensor:
        slots = (first_numbers[..., None] + np.arange(STACK_FRAMES)) % self.capacity
        words = self._words.index_select(0, upload(slots.ravel(), self.device))
        return words.view(torch.uint8).view(*first_numbers.shape, *OBSERVATION_SHAPE)
