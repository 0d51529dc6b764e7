"""Takes each segment in once: gives it its bonuses, logs it, and adds it to the replay window."""

import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..agent.arrays import Array
from ..agent.checkpoints import Checkpoint
from ..agent.errors import Damaged
from ..agent.machine import replay_byte_limit
from ..agent.meters import Timer
from ..agent.run_folder import RunFolder
from ..agent.settings import Settings
from ..replay.index import ReplayIndex
from ..replay.log import Record, SegmentLog
from ..replay.segment import Segment, SegmentId
from ..replay.store import SegmentStore
from ..replay.transitions import to_transitions
from .bonus import BonusScorer, head_rewards
from .episodes import Episodes

_SEGMENTS_PER_CALL = 256
_SECONDS_BETWEEN_SYNCS = 3

logger = logging.getLogger(__name__)


class Arrival(NamedTuple):
    segment: Segment
    bonuses: Array
    pseudo_counts: Array


class Ingest:
    def __init__(
        self, settings: Settings, folder: RunFolder, store: SegmentStore, saved: Checkpoint | None
    ) -> None:
        self._settings = settings
        self._store = store
        self._scorer = BonusScorer(settings.bonus)
        self._evicted: list[SegmentId] = []
        # Redis also refuses a resent segment, but forgets what it has seen when it restarts.
        self._last_sequences: dict[int, int] = {}
        self._sync_timer = Timer(_SECONDS_BETWEEN_SYNCS)
        self.log = SegmentLog(folder.replay)
        max_bytes = replay_byte_limit(settings, store.memory_limit_bytes())
        self.index = ReplayIndex(settings.replay, settings.heads, max_bytes)
        state = saved.description["ingest"] if saved else {}
        self.episodes = Episodes(folder.episodes, state.get("episodes"))
        self.steps: int = state.get("steps", 0)
        self.next_serial: int = state.get("next_serial", 0)
        self._earlier_seconds: float = state.get("seconds", 0.0)
        store.claim()
        self._follow_log(saved)
        store.delete_strays(self.index.segment_ids())
        store.set_taken_steps(self.steps)
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Time spent training, over all invocations."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def is_complete(self) -> bool:
        return self.steps >= self._settings.steps

    def take_arrivals(self) -> Iterator[Arrival]:
        if self._sync_timer.is_due():
            self.log.sync()
        for delivery in self._store.deliveries(_SEGMENTS_PER_CALL):
            if self.is_complete:
                return
            is_new = delivery.id.sequence > self._last_sequences.get(delivery.id.actor, -1)
            if is_new and (arrival := self._take(delivery.id)):
                yield arrival
            self._store.acknowledge(delivery, self.steps)

    def trim(self) -> None:
        """Delete the segments that have left the window. No batch may be on its way."""
        self._store.delete(self._evicted)
        self._evicted.clear()

    def get_state(self) -> tuple[dict[str, Any], dict[str, dict[str, Array]]]:
        self.log.sync()
        description = {
            "steps": self.steps,
            "next_serial": self.next_serial,
            "seconds": self.seconds,
            "episodes": self.episodes.get_state(),
        }
        return description, {
            "counts": self._scorer.model.get_state(),
            "replay": self.index.get_state(),
        }

    def close(self) -> None:
        self.log.close()
        self.episodes.close()

    def _take(self, segment_id: SegmentId) -> Arrival | None:
        encoded = self._store.read(segment_id)
        try:
            segment = Segment.decode(encoded)
        except Damaged as error:
            logger.warning("On its way to the learner, %s; it is left out", error)
            self._store.delete([segment_id])
            return None
        counts = self._scorer.count(segment)
        bonuses = self._scorer.bonuses(segment, counts)
        steps = self.steps + segment.new_steps
        record = Record(self.next_serial, steps, self.seconds, bonuses, encoded)
        self.log.append(record)
        self._advance(record, segment)
        self._add_to_window(record, segment)
        return Arrival(segment, bonuses[segment.carried_steps :], counts)

    def _follow_log(self, saved: Checkpoint | None) -> None:
        """Refill the replay, and catch up on the segments that came after the checkpoint."""
        saved_serial = self.next_serial
        added_when_saved = 0
        if saved:
            self._scorer.model.set_state(saved.groups["counts"])
        for record in self.log.records():
            segment = Segment.decode(record.encoded_segment)
            self._store.refill(segment.id, record.encoded_segment)
            self._add_to_window(record, segment)
            self._scorer.remember(segment, record.bonuses)
            self.trim()
            if record.serial < saved_serial:
                added_when_saved = self.index.added
            else:
                self._scorer.count(segment)
                self._advance(record, segment)
                self._earlier_seconds = record.seconds
        if saved:
            self.index.set_state(saved.groups["replay"], added_when_saved)

    def _advance(self, record: Record, segment: Segment) -> None:
        self.steps, self.next_serial = record.steps, record.serial + 1
        if segment.ends_episode:
            self.episodes.add(record, segment)

    def _add_to_window(self, record: Record, segment: Segment) -> None:
        self._last_sequences[segment.id.actor] = segment.id.sequence
        settings, size = self._settings, len(record.encoded_segment)
        rewards = head_rewards(segment.rewards, record.bonuses, settings.bonus)
        transitions = to_transitions(segment, size, rewards, settings.gamma, settings.n_steps)
        self._evicted += self.index.add(segment.id, size, transitions)
