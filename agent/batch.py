"""What the replay hands to the learner."""

from typing import NamedTuple

import numpy as np

from .arrays import Array


def transition_dtype(heads: int) -> np.dtype[np.void]:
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
            # Discounted sums of up to n rewards, one for each value head.
            ("returns", np.float32, (heads,)),
            # Each head's gamma to the number of rewards summed, or 0 where the game ended.
            ("discounts", np.float32, (heads,)),
            # What the target must reach, since an explorer earned as much from there.
            ("floors", np.float32, (heads,)),
            # An explorer's step, in a game whose rewards are sparse.
            ("is_search", bool),
        ]
    )


class Draw(NamedTuple):
    numbers: Array
    """Transitions are numbered in order of arrival. Slots are reused, numbers never."""
    transitions: Array
    importance_weights: Array
    ages: Array
    """From 0 for the newest transition of the window to 1 for the oldest."""
