"""Rebuilds the observations of drawn transitions from the frames in Redis."""

import zlib

import numpy as np
import zstandard

from ..agent.arrays import FRAME_SHAPE, OBSERVATION_SHAPE, STACK_FRAMES, Array
from .connection import DataLost
from .segment import decompress_into
from .store import SegmentStore


def fetch_observations(store: SegmentStore, transitions: Array) -> Array:
    """The observations, and then the next observations, as (2, batch, 4, 84, 84)."""
    parts = store.read_ranges(
        transitions[["actor", "sequence", "start_byte", "stop_byte"]].tolist()
    )
    if list(map(zlib.crc32, parts)) != transitions["crc32"].tolist():
        raise DataLost("a segment there is damaged or missing")
    starts = transitions[["frame", "next_frame"]].tolist()

    observations: Array = np.empty((2, len(parts), *OBSERVATION_SHAPE), np.uint8)
    frames = np.empty((int(transitions["next_frame"].max()) + STACK_FRAMES, *FRAME_SHAPE), np.uint8)
    decompressor = zstandard.ZstdDecompressor()
    for i, (blocks, (frame, next_frame)) in enumerate(zip(parts, starts, strict=True)):
        decompress_into(frames[: next_frame + STACK_FRAMES], blocks, decompressor)
        observations[0, i] = frames[frame : frame + STACK_FRAMES]
        observations[1, i] = frames[next_frame : next_frame + STACK_FRAMES]
    return observations
