"""From a segment to its n-step transitions: all that the learner keeps of it outside Redis."""

import zlib
from typing import NamedTuple

import numpy as np

from qfleet.core import Array

from .segment import BLOCK_FRAMES, Ending, Segment


def to_transitions(
    segment: Segment,
    encoded_bytes: int,
    rewards: Array,
    gammas: Array,
    longest_steps: int,
    horizon_steps: int | None = None,
) -> Array:
    """`rewards` has a row for each step of the segment, and a column for each value head.

    A return sums `horizon_steps` rewards, or as many as the segment has left. Unless given, that is
    `longest_steps`, the n for which the segment was cut.
    """
    steps, heads = rewards.shape
    # Until the episode ends, the last n - 1 steps wait for its next segment, which carries them.
    t = np.arange(steps - (longest_steps - 1) if segment.ending == Ending.CONTINUES else steps)
    horizon_steps = horizon_steps or longest_steps
    t_next = np.minimum(t + horizon_steps, steps)
    padded = np.concatenate([rewards, np.zeros((horizon_steps, heads))])
    is_terminal = (t_next == steps) & (segment.ending in (Ending.TERMINAL, Ending.LIFE_LOST))

    last_frame = t_next + segment.spaces.stack_frames - 1
    first_block, last_block = t // BLOCK_FRAMES, last_frame // BLOCK_FRAMES
    block_starts = np.append(0, segment.block_ends)
    starts, stops = block_starts[first_block], block_starts[last_block + 1]
    ranges = list(zip(starts.tolist(), stops.tolist(), strict=True))
    checksums = {(a, b): zlib.crc32(segment.blocks[a:b]) for a, b in set(ranges)}
    header_bytes = encoded_bytes - len(segment.blocks) - segment.places.nbytes

    transitions = np.zeros(len(t), transition_dtype(heads, segment.spaces.mask_bytes))
    transitions["actor"], transitions["sequence"] = segment.id
    transitions["start_byte"] = header_bytes + starts
    transitions["stop_byte"] = header_bytes + stops
    transitions["crc32"] = [checksums[bounds] for bounds in ranges]
    transitions["frame"] = t - first_block * BLOCK_FRAMES
    transitions["next_frame"] = t_next - first_block * BLOCK_FRAMES
    transitions["frame_number"] = t
    transitions["action"] = segment.actions[t]
    if segment.spaces.has_masks:
        transitions["masks"] = segment.masks[np.stack([t, t_next], axis=1)]
    transitions["returns"] = sum(gammas**k * padded[t + k] for k in range(horizon_steps))
    transitions["discounts"] = np.where(is_terminal[:, None], 0, gammas ** (t_next - t)[:, None])
    transitions["bounds"] = -np.inf
    return transitions


def transition_dtype(heads: int, mask_bytes: int = 0) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("actor", np.uint64),
            ("sequence", np.uint32),
            # The blocks of the encoded segment that hold both observations, and the frames at
            # which each observation starts once those blocks are decoded.
            ("start_byte", np.uint32),
            ("stop_byte", np.uint32),
            ("crc32", np.uint32),
            ("frame", np.uint8),
            ("next_frame", np.uint8),
            # Where the first of them is among all the frames that the learner has taken in.
            ("frame_number", np.int64),
            ("action", np.uint16),
            # As packed bits, the actions that each of the two observations allows.
            ("masks", np.uint8, (2, mask_bytes)),
            # Discounted sums of up to n rewards, one for each value head.
            ("returns", np.float32, (heads,)),
            # Each head's gamma to the number of rewards summed, or 0 where the episode ended.
            ("discounts", np.float32, (heads,)),
            # The least that each head's target may be.
            ("bounds", np.float32, (heads,)),
            # What the replay rules call the step. Replay gives it no meaning.
            ("label", np.uint8),
        ]
    )


class Draw(NamedTuple):
    numbers: Array
    """Transitions are numbered in order of arrival. Slots are reused, numbers never."""
    transitions: Array
    importance_weights: Array
    ages: Array
    """From 0 for the newest transition of the window to 1 for the oldest."""
