"""Decoded frames, resident on the learner's device."""

import numpy as np
import torch
from torch import Tensor

from ..agent.arrays import Array
from ..agent.spaces import Spaces
from .transfers import upload


class FrameRing:
    """Frames are numbered in order of arrival, and the newest `capacity` are held."""

    def __init__(self, spaces: Spaces, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self.device = device
        self._added = 0
        self._spaces = spaces
        self._frame_dtype = torch.from_numpy(np.empty(0, spaces.frame_dtype)).dtype
        # As whole words, which a GPU gathers much faster than bytes.
        word = torch.int32 if spaces.frame_bytes % 8 else torch.int64
        shape = capacity, spaces.frame_bytes // word.itemsize
        self._words = torch.empty(shape, dtype=word, device=device)

    def append(self, frames: Array) -> int:
        """Returns the number of the first."""
        first, self._added = self._added, self._added + len(frames)
        kept = frames.reshape(len(frames), -1)[-self.capacity :]
        slots = np.arange(self._added - len(kept), self._added) % self.capacity
        words = upload(kept, self.device).view(self._words.dtype)
        self._words.index_copy_(0, upload(slots, self.device), words)
        return first

    def share_held(self, first_number: int) -> float:
        """Of the frames from this one on."""
        return min(1, self.capacity / max(1, self._added - first_number))

    def holds(self, numbers: Array) -> Array:
        return (numbers >= self._added - self.capacity) & (numbers < self._added)

    def stacks(self, first_numbers: Array) -> Tensor:
        slots = (first_numbers[..., None] + np.arange(self._spaces.stack_frames)) % self.capacity
        words = self._words.index_select(0, upload(slots.ravel(), self.device))
        return words.view(self._frame_dtype).view(
            *first_numbers.shape, *self._spaces.observation_shape
        )
