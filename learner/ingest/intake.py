"""Takes each segment in once: gives it its bonuses, logs it, and adds it to the replay window."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from qfleet.core import Array, Settings, Spaces
from qfleet.core.checkpoints import Checkpoint
from qfleet.core.errors import Damaged
from qfleet.core.meters import Timer
from qfleet.core.schedules import horizon
from qfleet.exploration import make_replay_rules
from qfleet.exploration.bonus import Bonus, head_rewards, reward_unit
from qfleet.exploration.pictures import Novelty, novelty_of
from qfleet.replay.channels import SegmentStore
from qfleet.replay.log import Record, SegmentLog
from qfleet.replay.segment import Segment, SegmentId
from qfleet.replay.transitions import to_transitions

from .window import Arrival, Window

_SEGMENTS_PER_CALL = 32
_SECONDS_BETWEEN_SYNCS = 3

logger = logging.getLogger(__name__)


class Ingest:
    """`fetch_arrivals` and `get_state` may run beside the update, but not beside `admit_next`."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        store: SegmentStore,
        log: SegmentLog,
        window: Window,
        state: dict[str, Any],
    ) -> None:
        self._settings, self._spaces, self._store = settings, spaces, store
        self.log, self._window, self.index = log, window, window.index
        self.bonus, self.rules = Bonus(settings, spaces), make_replay_rules(settings, state)
        self._evicted: list[SegmentId] = []
        # Redis also refuses a resent segment, but forgets what it has seen when it restarts.
        self._last_sequences: dict[int, int] = {}
        self._sync_timer = Timer(_SECONDS_BETWEEN_SYNCS)
        self.arrivals: deque[Arrival] = deque()
        self.largest_reward: float = state.get("largest_reward", float(settings.clip_rewards))
        """The largest size that a reward has had, and 1 where they are clipped."""
        self.steps: int = state.get("steps", 0)
        self.next_serial: int = state.get("next_serial", 0)
        self._earlier_seconds: float = state.get("seconds", 0.0)
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Time spent training, over all invocations."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def oldest_needed_serial(self) -> int:
        return self.next_serial - self._window.kept_segments

    @property
    def is_warm(self) -> bool:
        return self.index.added >= self._settings.replay.min_steps and len(self.index) > 0

    @property
    def is_complete(self) -> bool:
        return self.steps >= self._settings.steps

    def recover(self, saved: Checkpoint | None) -> Iterator[tuple[Arrival, bool]]:
        """Refills the replay from the log. Yields each segment, and whether it is unsaved."""
        saved_serial, saved_capacity, added_when_saved = self.next_serial, 0, 0
        self._store.claim()
        if saved:
            self.bonus.set_state(saved.groups)
            saved_capacity = saved.description["ingest"].get("capacity", 0)
            saved_steps = len(saved.groups["replay"]["priorities"])
            self._window.kept_steps = max(self._window.kept_steps, saved_steps)
        for record in self.log.records():
            segment = Segment.decode(record.encoded_segment, self._spaces)
            self._store.refill(segment.id, record.encoded_segment)
            self._note_rewards(segment)
            is_unsaved, retired_label = record.serial >= saved_serial, None
            if is_unsaved:
                self._score(segment)  # The log has its bonuses, and the counts must catch up.
                retired_label = self.rules.follow(segment, record.serial)
                self._earlier_seconds = record.seconds
                if self._window.kept_steps < saved_capacity:
                    self._window.kept_steps += segment.new_steps
            self.arrivals.append(arrival := self._unpack(record, segment, retired_label))
            yield arrival, is_unsaved
            self.admit_next()
            self._trim()
            added_when_saved = added_when_saved if is_unsaved else self.index.added
        if saved:
            self.index.set_state(saved.groups["replay"], added_when_saved)
        self._store.delete_strays(self.index.segment_ids())
        self._store.set_taken_steps(self.steps)
        self._started = time.monotonic()

    def fetch_arrivals(self) -> None:
        """All the slow work. The earlier arrivals must have been admitted."""
        self._trim()
        if self._sync_timer.is_due():
            self.log.sync()
        if self.is_complete or not (deliveries := self._store.deliveries(_SEGMENTS_PER_CALL)):
            return
        steps, taken = self.steps, []
        for delivery, encoded in zip(deliveries, self._store.read(deliveries), strict=True):
            if steps >= self._settings.steps:
                break
            is_new = delivery.id.sequence > self._last_sequences.get(delivery.id.actor, -1)
            if is_new and (arrival := self._take(delivery.id, encoded, steps)):
                self.arrivals.append(arrival)
                steps = arrival.record.steps
            taken.append(delivery)
        self._store.acknowledge(taken, steps)

    def admit_next(self) -> Arrival:
        """No batch may be on its way, since this can push frames out of the window."""
        record, segment, *_ = arrival = self.arrivals.popleft()
        if record.serial >= self.next_serial:
            self.steps, self.next_serial = record.steps, record.serial + 1
        self._last_sequences[segment.id.actor] = segment.id.sequence
        self._evicted += self._window.add(arrival)
        return arrival

    def get_state(self) -> tuple[dict[str, Any], dict[str, dict[str, Array]]]:
        self.log.sync()
        description = {
            "steps": self.steps,
            "next_serial": self.next_serial,
            "seconds": self.seconds,
            "largest_reward": self.largest_reward,
            "capacity": self._settings.replay.capacity,
            **self.rules.get_state(),
            **self._window.get_state(self.oldest_needed_serial),
        }
        return description, self.bonus.get_state() | {"replay": self.index.get_state()}

    def _take(self, segment_id: SegmentId, encoded: bytes, steps: int) -> Arrival | None:
        try:
            segment = Segment.decode(encoded, self._spaces)
        except Damaged as error:
            logger.warning("On its way to the learner, %s; it is left out", error)
            self._store.delete([segment_id])
            return None
        self._note_rewards(segment)
        (bonuses, novelty), serial = self._score(segment), self.next_serial + len(self.arrivals)
        record = Record(serial, steps + segment.new_steps, self.seconds, bonuses, encoded)
        self.log.append(record)
        arrival = self._unpack(record, segment, self.rules.follow(segment, serial))
        return arrival._replace(novelty=novelty)

    def _note_rewards(self, segment: Segment) -> None:
        if not self._settings.clip_rewards:
            self.largest_reward = max(self.largest_reward, float(np.abs(segment.rewards).max()))

    def _score(self, segment: Segment) -> tuple[Array, Novelty | None]:
        raw, novelty = self.bonus.raw_bonuses(segment), None
        if self._settings.bonus.beta and segment.new_steps:
            novelty = novelty_of(segment, raw, self.bonus.reward.part)
        unit = reward_unit(self._settings, self.largest_reward)
        return self.bonus.bonuses(segment, raw, unit), novelty

    def _unpack(self, record: Record, segment: Segment, retired_label: int | None) -> Arrival:
        settings, label = self._settings, self.rules.label(segment, record.serial)
        self.bonus.remember(segment, record.bonuses)
        size, (n_steps, gammas) = len(record.encoded_segment), horizon(settings, record.steps)
        rewards = head_rewards(segment.rewards, record.bonuses, settings)
        transitions = to_transitions(
            segment, size, rewards, gammas, settings.longest_n_steps, label.horizon_steps or n_steps
        )
        transitions["label"] = label.number
        frames = segment.frames if self._window.cache.capacity else None
        return Arrival(record, segment, label, rewards, gammas, transitions, frames, retired_label)

    def _trim(self) -> None:
        self._store.delete(self._evicted)
        self._evicted.clear()
