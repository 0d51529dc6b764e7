"""How many decoded frames to keep on the learner's device."""

import gc
import math

import torch

from ..agent import machine
from ..agent.settings import Settings
from ..agent.spaces import Spaces

# Segments are cut short at the ends of games, and each repeats a few frames. Outside Atari a game
# may be a single step.
_SPARE_SHARE_OF_IMAGES, _SPARE_SHARE = 1.1, 2
# Left free for the networks, the batches and the compiler's trials.
_WORKING_BYTES = 2 * 10**9
_WORKING_BYTES_PER_SAMPLE = 2 * 10**6


def resident_frames(settings: Settings, spaces: Spaces, device: torch.device) -> int:
    replay, is_image = settings.replay, spaces.kind == "image"
    frames_per_step = 1 + (spaces.stack_frames + settings.n_steps - 1) / replay.segment_steps
    window_bytes = min(replay.capacity, settings.steps) * frames_per_step * spaces.frame_bytes
    window_bytes *= _SPARE_SHARE_OF_IMAGES if is_image else _SPARE_SHARE
    allowed_bytes: float | None = replay.resident_bytes
    if allowed_bytes is None:
        allowed_bytes = 0 if is_image and device.type == "cpu" else math.inf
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
