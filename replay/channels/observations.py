"""Rebuilds the observations of drawn transitions from the frames in Redis."""

import zlib

import numpy as np
import zstandard

from qfleet.core.spaces import Array, Spaces
from qfleet.replay.segment import decompress_into

from .connection import DataLost
from .store import SegmentStore


def fetch_observations(store: SegmentStore, spaces: Spaces, transitions: Array) -> Array:
    """The observations, and then the next observations, as (2, batch, ...)."""
    parts = store.read_ranges(
        transitions[["actor", "sequence", "start_byte", "stop_byte"]].tolist()
    )
    if list(map(zlib.crc32, parts)) != transitions["crc32"].tolist():
        raise DataLost("a segment there is damaged or missing")
    starts = transitions[["frame", "next_frame"]].tolist()

    stack, shape, dtype = spaces.stack_frames, spaces.frame_shape, spaces.frame_dtype
    observations: Array = np.empty((2, len(parts), stack, *shape), dtype)
    frames = np.empty((int(transitions["next_frame"].max()) + stack, *shape), dtype)
    decompressor = zstandard.ZstdDecompressor()
    for i, (blocks, (frame, next_frame)) in enumerate(zip(parts, starts, strict=True)):
        decompress_into(frames[: next_frame + stack], blocks, decompressor)
        observations[0, i] = frames[frame : frame + stack]
        observations[1, i] = frames[next_frame : next_frame + stack]
    return observations.reshape(2, len(parts), *spaces.observation_shape)
