"""Decoded frames, resident on the learner's device."""

import gc
import math

import numpy as np
import torch
from torch import Tensor

from qfleet.core import Array, Settings, Spaces, machine

from .transfers import upload


class FrameCache:
    """Frames are numbered in order of arrival, and the newest `capacity` are held."""

    def __init__(self, spaces: Spaces, capacity: int, device: torch.device) -> None:
        self.spaces, self.capacity, self.device = spaces, capacity, device
        self._added = 0
        self._frame_dtype = getattr(torch, spaces.frame_dtype)
        # As whole words, which a GPU gathers much faster than bytes.
        word = {8: torch.int64, 4: torch.int32}.get(math.gcd(8, spaces.frame_bytes), torch.uint8)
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
        slots = (first_numbers[..., None] + np.arange(self.spaces.stack_frames)) % self.capacity
        words = self._words.index_select(0, upload(slots.ravel(), self.device))
        return words.view(self._frame_dtype).view(
            *first_numbers.shape, *self.spaces.observation_shape
        )


# Segments are cut short where episodes end, and each repeats a few frames. Outside Atari an episode
# may be a single step.
_SPARE_SHARE_OF_IMAGES, _SPARE_SHARE = 1.1, 2
# Left free for the networks, the batches and the compiler's trials.
_WORKING_BYTES = 2 * 10**9
_WORKING_BYTES_PER_SAMPLE = 2 * 10**6


def cached_frames(settings: Settings, spaces: Spaces, device: torch.device) -> int:
    replay, has_pictures = settings.replay, spaces.has_pictures
    repeated_frames = spaces.stack_frames + settings.longest_n_steps - 1
    frames_per_step = 1 + repeated_frames / replay.segment_steps
    window_bytes = min(replay.capacity, settings.steps) * frames_per_step * spaces.frame_bytes
    window_bytes *= _SPARE_SHARE_OF_IMAGES if has_pictures else _SPARE_SHARE
    allowed_bytes: float | None = replay.resident_bytes
    if allowed_bytes is None:
        allowed_bytes = 0 if has_pictures and device.type == "cpu" else math.inf
    most_bytes = min(window_bytes, allowed_bytes, _room_bytes(settings, device))
    return int(most_bytes) // spaces.frame_bytes


def _room_bytes(settings: Settings, device: torch.device) -> int:
    if device.type != "cuda":
        return machine.available_bytes() // 2
    # A learner that starts again within its process must not count its old frames as taken.
    gc.collect()
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info(device)[0]
    working_bytes = _WORKING_BYTES + _WORKING_BYTES_PER_SAMPLE * settings.learner.batch_size
    return max(0, free_bytes - working_bytes)
