"""The Redis channel for segments. Actors write each one where the sampler will read it."""

import secrets
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import zstandard

from qfleet.core import Array, Spaces
from qfleet.replay.segment import Segment, SegmentId, decompress_into

from .connection import Address, DataLost

# An actor's sequence numbers only rise, so a resent segment is recognised and ignored.
_PUSH = """
local last_sequences, arrivals, account = unpack(KEYS, 1, 3)
for i = 1, #KEYS - 3 do
    local actor, sequence, steps, encoded = unpack(ARGV, 4 * i - 3, 4 * i)
    if tonumber(redis.call('HGET', last_sequences, actor) or -1) < tonumber(sequence) then
        redis.call('SET', KEYS[3 + i], encoded)
        redis.call('HSET', last_sequences, actor, sequence)
        redis.call('XADD', arrivals, '*', 'actor', actor, 'sequence', sequence, 'steps', steps)
        redis.call('HINCRBY', account, 'backlog', steps)
    end
end
"""

_ACKNOWLEDGE = """
local arrivals, account = unpack(KEYS)
for i = 2, #ARGV, 2 do
    local receipt, minus_steps = ARGV[i], ARGV[i + 1]
    if redis.call('XDEL', arrivals, receipt) == 1 then
        redis.call('HINCRBY', account, 'backlog', minus_steps)
    end
end
redis.call('HSET', account, 'taken', ARGV[1])
"""

_ALLOW = """
local learner, limit = unpack(ARGV)
if redis.call('HGET', KEYS[1], 'learner') ~= learner then return 0 end
redis.call('HSET', KEYS[1], 'limit', limit)
return 1
"""

_READ_RANGES = """
local ranges = {}
for i, key in ipairs(KEYS) do
    ranges[i] = redis.call('GETRANGE', key, ARGV[2 * i - 1], ARGV[2 * i] - 1)
end
return ranges
"""


class Progress(NamedTuple):
    steps: int
    """The run's steps so far, including those that the learner has yet to take in."""
    limit: int
    """Actors wait while the run has this many."""


class Delivery(NamedTuple):
    receipt: bytes
    id: SegmentId
    steps: int


class SegmentStore:
    def __init__(self, address: Address) -> None:
        self._redis = address.connect()
        self._prefix = address.prefix
        self._arrivals = f"{address.prefix}arrivals"
        self._last_sequences = f"{address.prefix}last-sequences"
        self._account = f"{address.prefix}steps"
        self._token = secrets.token_hex(8)
        self._push = self._redis.register_script(_PUSH)
        self._acknowledge = self._redis.register_script(_ACKNOWLEDGE)
        self._allow = self._redis.register_script(_ALLOW)
        self._read_ranges = self._redis.register_script(_READ_RANGES)

    def push(self, *segments: Segment) -> None:
        keys = [self._key(*segment.id) for segment in segments]
        arguments = [part for it in segments for part in (*it.id, it.new_steps, it.encode())]
        self._push([self._last_sequences, self._arrivals, self._account, *keys], arguments)

    def progress(self) -> Progress:
        counts = self._redis.hmget(self._account, "taken", "backlog", "limit")
        taken, backlog, limit = (int(count or 0) for count in counts)
        return Progress(taken + backlog, limit)

    def claim(self) -> None:
        """Mark Redis before filling it, so that `allow` can tell if it has been emptied since."""
        self._redis.hset(self._account, "learner", self._token)

    def set_taken_steps(self, run_steps: int) -> None:
        self._redis.hset(self._account, "taken", run_steps)

    def allow(self, limit: int) -> None:
        if not self._allow([self._account], [self._token, limit]):
            raise DataLost("it has been emptied")

    def deliveries(self, most: int | None = None) -> list[Delivery]:
        """The oldest segments not yet acknowledged."""
        return [
            Delivery(receipt, SegmentId(int(it[b"actor"]), int(it[b"sequence"])), int(it[b"steps"]))
            for receipt, it in self._redis.xrange(self._arrivals, count=most)
        ]

    def read(self, deliveries: Sequence[Delivery]) -> list[bytes]:
        keys = [self._key(*delivery.id) for delivery in deliveries]
        return [encoded or b"" for encoded in self._redis.mget(keys)]

    def acknowledge(self, deliveries: Sequence[Delivery], run_steps: int) -> None:
        arguments = [part for it in deliveries for part in (it.receipt, -it.steps)]
        self._acknowledge([self._arrivals, self._account], [run_steps, *arguments])

    def refill(self, segment_id: SegmentId, encoded: bytes) -> None:
        self._redis.set(self._key(*segment_id), encoded)

    def delete(self, segment_ids: Sequence[SegmentId]) -> None:
        if segment_ids:
            self._redis.delete(*(self._key(*segment_id) for segment_id in segment_ids))

    def delete_strays(self, window: Iterable[SegmentId]) -> None:
        """Delete the segments that are neither in the window nor waiting to be taken in."""
        # Listed first, so that a segment pushed meanwhile is either missed or seen to be waiting.
        held = set(self._redis.scan_iter(f"{self._prefix}segment:*", count=1000))
        needed = [*window, *(delivery.id for delivery in self.deliveries())]
        if strays := held - {self._key(*segment_id).encode() for segment_id in needed}:
            self._redis.delete(*strays)

    def observations(self, spaces: Spaces, transitions: Array) -> Array:
        """The observations, and then the next observations, as (2, batch, ...)."""
        keys = [self._key(*it) for it in transitions[["actor", "sequence"]].tolist()]
        bounds = np.column_stack([transitions["start_byte"], transitions["stop_byte"]])
        parts = self._read_ranges(keys, bounds.ravel().tolist())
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

    def memory_limit_bytes(self) -> int | None:
        return self._redis.info().get("maxmemory") or None

    def _key(self, actor: int, sequence: int) -> str:
        return f"{self._prefix}segment:{actor:x}:{sequence}"
