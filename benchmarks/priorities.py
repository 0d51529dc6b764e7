"""The time to draw a batch and update its priorities, in a full replay of two sizes."""

import argparse
from collections.abc import Callable

import numpy as np
from timing import rates_by_turns

from qfleet.core.settings import ReplaySettings
from qfleet.replay.index import ReplayIndex
from qfleet.replay.segment import SegmentId
from qfleet.replay.transitions import transition_dtype

CHUNK_STEPS = 100_000


def round_trip(capacity: int, batch_size: int) -> Callable[[], int]:
    rng = np.random.default_rng(0)
    index = ReplayIndex(ReplaySettings(capacity=capacity), heads=2, max_bytes=10**12)
    for first in range(0, capacity, CHUNK_STEPS):
        index.add(SegmentId(0, first), 1, np.ones(CHUNK_STEPS, transition_dtype(heads=2)))
        index.update_priorities(first + np.arange(CHUNK_STEPS), rng.exponential(size=CHUNK_STEPS))

    def draw_and_update() -> int:
        index.update_priorities(index.draw(batch_size, rng).numbers, rng.random(batch_size))
        return 1

    return draw_and_update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 128, 512])
    options = parser.parse_args()
    for size in options.batch_sizes:
        indexes = {"1M": round_trip(10**6, size), "10M": round_trip(10**7, size)}
        small, large = (1e6 / rate for rate in rates_by_turns(indexes, options.seconds).values())
        print(f"batch {size}: {small:.0f} us at 1M steps, {large:.0f} at 10M: {large / small:.2f}x")


if __name__ == "__main__":
    main()
