"""The Redis channel for segments. Actors write each one where the sampler will read it."""

from collections.abc import Iterable, Sequence

from .connection import Address
from .segment import Segment, SegmentId

# An actor's sequence numbers only rise, so a resent segment is recognised and ignored.
_PUSH = """
local segment_key, last_sequences, arrivals, pushed_steps = unpack(KEYS)
local actor, sequence, steps, encoded = unpack(ARGV)
if tonumber(redis.call('HGET', last_sequences, actor) or -1) >= tonumber(sequence) then return end
redis.call('SET', segment_key, encoded)
redis.call('HSET', last_sequences, actor, sequence)
redis.call('XADD', arrivals, '*', 'key', segment_key)
redis.call('INCRBY', pushed_steps, steps)
"""

_READ_RANGES = """
local ranges = {}
for i, key in ipairs(KEYS) do
    ranges[i] = redis.call('GETRANGE', key, ARGV[2 * i - 1], ARGV[2 * i] - 1)
end
return ranges
"""


class SegmentStore:
    def __init__(self, address: Address) -> None:
        self._redis = address.connect()
        self._prefix = address.prefix
        self._arrivals = f"{address.prefix}arrivals"
        self._last_sequences = f"{address.prefix}last-sequences"
        self._pushed_steps = f"{address.prefix}pushed-steps"
        self._push = self._redis.register_script(_PUSH)
        self._read_ranges = self._redis.register_script(_READ_RANGES)

    def push(self, segment: Segment) -> None:
        self._push(
            [self._key(*segment.id), self._last_sequences, self._arrivals, self._pushed_steps],
            [*segment.id, segment.new_steps, segment.encode()],
        )

    def pushed_steps(self) -> int:
        """The run's steps so far, including those that the learner has yet to take in."""
        return int(self._redis.get(self._pushed_steps) or 0)

    def set_pushed_steps(self, steps: int) -> None:
        self._redis.set(self._pushed_steps, steps)

    def arrivals(self, most: int) -> dict[bytes, bytes]:
        """The oldest encoded segments not yet acknowledged, by receipt."""
        entries = self._redis.xrange(self._arrivals, count=most)
        if not entries:
            return {}
        encoded = self._redis.mget([fields[b"key"] for _, fields in entries])
        return dict(zip((receipt for receipt, _ in entries), encoded, strict=True))

    def acknowledge(self, receipt: bytes) -> None:
        self._redis.xdel(self._arrivals, receipt)

    def refill(self, segment_id: SegmentId, encoded: bytes) -> None:
        self._redis.set(self._key(*segment_id), encoded, nx=True)

    def delete(self, segment_ids: Sequence[SegmentId]) -> None:
        if segment_ids:
            self._redis.delete(*(self._key(*segment_id) for segment_id in segment_ids))

    def read_ranges(self, ranges: Iterable[tuple[int, int, int, int]]) -> list[bytes]:
        """Parts of segments, each given as (actor, sequence, start byte, stop byte)."""
        keys, bounds = [], []
        for actor, sequence, start, stop in ranges:
            keys.append(self._key(actor, sequence))
            bounds += [start, stop]
        parts: list[bytes] = self._read_ranges(keys, bounds)
        return parts

    def _key(self, actor: int, sequence: int) -> str:
        return f"{self._prefix}segment:{actor:x}:{sequence}"
