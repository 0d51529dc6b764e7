"""The replay window as the learner holds it: the index, the cached frames and episodes' returns."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from qfleet.core import Array, Settings
from qfleet.exploration.pictures import Novelty
from qfleet.exploration.rules import Label
from qfleet.learner.device.frame_cache import FrameCache
from qfleet.replay.index import ReplayIndex
from qfleet.replay.log import Record
from qfleet.replay.segment import Segment, SegmentId

from .monte_carlo import MonteCarloTargets


class Arrival(NamedTuple):
    record: Record
    segment: Segment
    label: Label
    head_rewards: Array
    gammas: Array
    transitions: Array
    frames: Array | None
    """Decoded, if the cache keeps any."""
    retired_label: int | None = None
    novelty: Novelty | None = None


class Window:
    def __init__(
        self,
        settings: Settings,
        max_bytes: int,
        cache: FrameCache,
        value_of: Callable[[Segment], Array],
        state: dict[str, Any],
    ) -> None:
        self.index = ReplayIndex(
            settings.replay, settings.heads, max_bytes, cache.spaces.mask_bytes
        )
        self.cache = cache
        self._monte_carlo = MonteCarloTargets(settings, self.index, value_of, state.get("tails"))
        # The log keeps the longest window that the run has had, which a resume with less room
        # would otherwise destroy.
        self.kept_steps: int = state.get("kept_steps", 0)
        self._kept_segment_ends: deque[int] = deque()

    @property
    def kept_segments(self) -> int:
        return max(self.index.segments, len(self._kept_segment_ends))

    def add(self, arrival: Arrival) -> list[SegmentId]:
        """Returns the segments that left to make room."""
        record, segment, label, rewards, gammas, transitions, frames, retired_label, _ = arrival
        if frames is not None:
            transitions["frame_number"] += self.cache.append(frames)
        evicted = self.index.add(segment.id, len(record.encoded_segment), transitions)
        self.kept_steps = max(self.kept_steps, len(self.index))
        self._kept_segment_ends.append(record.steps)
        while self._kept_segment_ends[0] < record.steps - self.kept_steps:
            self._kept_segment_ends.popleft()
        if retired_label is not None:
            self.index.retire(retired_label)
        own_rewards = rewards[: len(transitions)]
        self._monte_carlo.add(segment, record.serial, own_rewards, label, gammas)
        return evicted

    def get_state(self, oldest_serial: int) -> dict[str, Any]:
        return {"kept_steps": self.kept_steps, "tails": self._monte_carlo.get_state(oldest_serial)}
