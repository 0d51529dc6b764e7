"""The replay window: which transitions are in it, and how likely each is to be drawn."""

from collections import deque
from typing import NamedTuple

import numpy as np

from qfleet.core import Array
from qfleet.core.schedules import importance_exponent
from qfleet.core.settings import ReplaySettings

from .segment import SegmentId
from .sum_tree import SumTree
from .transitions import Draw, transition_dtype

# Keeps a transition with no error from never being drawn again.
_LEAST_ERROR = 1e-3
# New transitions start at the largest recent priority. It fades with each update so that one
# early outlier does not favour new transitions for ever.
_TOP_PRIORITY_DECAY = 0.99


class _Held(NamedTuple):
    id: SegmentId
    transitions: int
    encoded_bytes: int


class ReplayIndex:
    """Prioritized replay (Schaul et al. 2016) over whole segments, bounded in steps and bytes."""

    def __init__(
        self, settings: ReplaySettings, heads: int, max_bytes: int, mask_bytes: int = 0
    ) -> None:
        self._settings = settings
        self._max_bytes = max_bytes
        self._transitions = np.zeros(settings.capacity, transition_dtype(heads, mask_bytes))
        self._priorities = SumTree(settings.capacity)
        self._top_priority = 1.0
        self._held: deque[_Held] = deque()
        self._oldest_number = 0
        self.added = 0
        self.encoded_bytes = 0
        self.is_at_byte_limit = False

    def __len__(self) -> int:
        return self.added - self._oldest_number

    @property
    def segments(self) -> int:
        return len(self._held)

    @property
    def oldest_frame_number(self) -> int:
        return int(self._transitions["frame_number"][self._oldest_number % self._settings.capacity])

    def segment_ids(self) -> list[SegmentId]:
        return [held.id for held in self._held]

    def add(self, segment_id: SegmentId, encoded_bytes: int, transitions: Array) -> list[SegmentId]:
        """Add a segment's transitions; return the oldest segments, which left to make room."""
        evicted = []
        while self._held and (
            len(self) + len(transitions) > self._settings.capacity
            or self.encoded_bytes + encoded_bytes > self._max_bytes
        ):
            self.is_at_byte_limit = self.encoded_bytes + encoded_bytes > self._max_bytes
            evicted.append(self._evict_oldest())
        slots = self._slots(self.added, len(transitions))
        self._transitions[slots] = transitions
        self._priorities.set(slots, np.full(len(slots), self._top_priority))
        self._held.append(_Held(segment_id, len(transitions), encoded_bytes))
        self.added += len(transitions)
        self.encoded_bytes += encoded_bytes
        return evicted

    def draw(self, size: int, rng: np.random.Generator, steps: int = 0) -> Draw:
        masses = (np.arange(size) + rng.random(size)) * (self._priorities.total / size)
        slots = self._priorities.find(masses)
        weights = self._priorities.get(slots) ** -importance_exponent(self._settings, steps)
        numbers = self._oldest_number + (slots - self._oldest_number) % self._settings.capacity
        weights = (weights / weights.max()).astype(np.float32)
        ages = (self.added - numbers) / len(self)
        return Draw(numbers, self._transitions.take(slots), weights, ages)

    def update_priorities(self, numbers: Array, td_errors: Array) -> None:
        priorities = (np.abs(td_errors) + _LEAST_ERROR) ** self._settings.priority_exponent
        slots = numbers % self._settings.capacity
        still_drawn = (numbers >= self._oldest_number) & (self._priorities.get(slots) > 0)
        self._priorities.set(slots[still_drawn], priorities[still_drawn])
        self._top_priority = max(self._top_priority * _TOP_PRIORITY_DECAY, float(priorities.max()))

    def mix_returns(self, numbers: Array, returns: Array, share: float) -> None:
        """Give these returns a share in the targets of these transitions."""
        still_held, kept = numbers >= self._oldest_number, 1 - share
        slots, table = numbers[still_held] % self._settings.capacity, self._transitions
        table["returns"][slots] = kept * table["returns"][slots] + share * returns[still_held]
        table["discounts"][slots] *= kept

    def set_bounds(self, numbers: Array, bounds: Array) -> None:
        """No target of these transitions will be lower. They are drawn as if new."""
        still_held = numbers >= self._oldest_number
        slots = numbers[still_held] % self._settings.capacity
        self._transitions["bounds"][slots] = bounds[still_held]
        self._priorities.set(slots, np.full(len(slots), self._top_priority))

    def retire(self, label: int) -> None:
        """Draw no transition with this label again."""
        slots = np.flatnonzero(self._transitions["label"] == label)
        self._priorities.set(slots, np.zeros(len(slots)))

    def get_state(self) -> dict[str, Array]:
        priorities = self._priorities.get(self._slots(self._oldest_number, len(self)))
        return {
            "priorities": priorities.astype(np.float32),
            "top_priority": np.array([self._top_priority]),
        }

    def set_state(self, state: dict[str, Array], added_when_saved: int) -> None:
        """Restore priorities, once the log has been added again up to and past the save."""
        saved = state["priorities"]
        count = max(0, min(len(saved), added_when_saved - self._oldest_number))
        slots = self._slots(added_when_saved - count, count)
        is_retired = self._priorities.get(slots) == 0
        self._priorities.set(slots, np.where(is_retired, 0, saved[len(saved) - count :]))
        self._top_priority = float(state["top_priority"][0])

    def _evict_oldest(self) -> SegmentId:
        oldest = self._held.popleft()
        slots = self._slots(self._oldest_number, oldest.transitions)
        self._priorities.set(slots, np.zeros(len(slots)))
        self._oldest_number += oldest.transitions
        self.encoded_bytes -= oldest.encoded_bytes
        return oldest.id

    def _slots(self, first_number: int, count: int) -> Array:
        return np.arange(first_number, first_number + count) % self._settings.capacity
