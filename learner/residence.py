"""How many decoded frames to keep on the learner's device."""

import gc
import math

import torch

from ..agent import machine
from ..agent.arrays import FRAME_BYTES, STACK_FRAMES
from ..agent.settings import Settings

# Segments are cut short at the ends of games, and each repeats a few frames.
_SPARE_SHARE = 1.1
# Left free for the networks, the batches and the compiler's trials.
_WORKING_BYTES = 2 * 10**9
_WORKING_BYTES_PER_SAMPLE = 2 * 10**6


def resident_frames(settings: Settings, device: torch.device) -> int:
    replay = settings.replay
    frames_per_step = 1 + (STACK_FRAMES + settings.n_steps - 1) / replay.segment_steps
    window_bytes = min(replay.capacity, settings.steps) * frames_per_step * FRAME_BYTES
    allowed_bytes: float | None = replay.resident_bytes
    if allowed_bytes is None:
        allowed_bytes = math.inf if device.type == "cuda" else 0
    most_bytes = min(_SPARE_SHARE * window_bytes, allowed_bytes, _room_bytes(settings, device))
    return int(most_bytes) // FRAME_BYTES


def _room_bytes(settings: Settings, device: torch.device) -> int:
    if device.type != "cuda":
        return machine.available_bytes() // 2
    # A learner that starts again within its process must not count its old frames as taken.
    gc.collect()
    torch.cuda.empty_cache()
    free_bytes = torch.cuda.mem_get_info(device)[0]
    working_bytes = _WORKING_BYTES + _WORKING_BYTES_PER_SAMPLE * settings.learner.batch_size
    return max(0, free_bytes - working_bytes)
