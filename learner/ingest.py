"""Takes each segment in once: gives it its bonuses, logs it, and adds it to the replay window."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..agent.arrays import Array
from ..agent.checkpoints import Checkpoint
from ..agent.machine import replay_byte_limit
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
        self.log = SegmentLog(folder.replay)
        self.index = ReplayIndex(settings.replay, settings.heads, replay_byte_limit(settings))
        state = saved.description["ingest"] if saved else {}
        self.episodes = Episodes(folder.episodes, state.get("episodes"))
        self.steps: int = state.get("steps", 0)
        self.next_serial: int = state.get("next_serial", 0)
        self._earlier_seconds: float = state.get("seconds", 0.0)
        self._follow_log(saved)
        self._started = time.monotonic()
        store.set_pushed_steps(self.steps)

    @property
    def seconds(self) -> float:
        """Time spent training, over all invocations."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def is_complete(self) -> bool:
        return self.steps >= self._settings.steps

    def take_arrivals(self) -> Iterator[Arrival]:
        for receipt, encoded in self._store.arrivals(_SEGMENTS_PER_CALL).items():
            if self.is_complete:
                return
            segment = Segment.decode(encoded)
            counts = self._scorer.count(segment)
            bonuses = self._scorer.bonuses(segment, counts)
            steps = self.steps + segment.new_steps
            record = Record(self.next_serial, steps, self.seconds, bonuses, encoded)
            self.log.append(record)
            self._advance(record, segment)
            self._add_to_window(record, segment)
            yield Arrival(segment, bonuses[segment.carried_steps :], counts)
            self._store.acknowledge(receipt)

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
        settings, size = self._settings, len(record.encoded_segment)
        rewards = head_rewards(segment.rewards, record.bonuses, settings.bonus)
        transitions = to_transitions(segment, size, rewards, settings.gamma, settings.n_steps)
        self._evicted += self.index.add(segment.id, size, transitions)
