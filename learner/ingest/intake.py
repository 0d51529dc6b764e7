"""Takes each segment in once: gives it its bonuses, logs it, and adds it to the replay window."""

import logging
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch

from qfleet.core.checkpoints import Checkpoint
from qfleet.core.errors import Damaged
from qfleet.core.machine import replay_byte_limit
from qfleet.core.meters import Timer
from qfleet.core.run_folder import RunFolder
from qfleet.core.settings import Settings
from qfleet.core.spaces import Array
from qfleet.exploration.bonus import BonusScorer, head_rewards
from qfleet.exploration.pictures import NovelFrame, Places
from qfleet.exploration.search import Search
from qfleet.learner.device.frame_cache import FrameCache, cached_frames
from qfleet.learner.dqn import DQN
from qfleet.learner.metrics.episodes import Episodes
from qfleet.replay.channels.store import SegmentStore
from qfleet.replay.index import ReplayIndex
from qfleet.replay.log import Record, SegmentLog
from qfleet.replay.segment import Segment, SegmentId
from qfleet.replay.transitions import to_transitions

from .monte_carlo import MonteCarloTargets

_SEGMENTS_PER_CALL = 32
_SECONDS_BETWEEN_SYNCS = 3

logger = logging.getLogger(__name__)


class Arrival(NamedTuple):
    record: Record
    segment: Segment
    head_rewards: Array
    transitions: Array
    frames: Array | None
    """Decoded, if the device keeps them."""
    pseudo_counts: Array
    most_novel: NovelFrame | None
    is_search: bool
    ends_search: bool


class Ingest:
    """`fetch_arrivals` and `get_state` may run beside the update, but not beside `admit_next`."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        store: SegmentStore,
        saved: Checkpoint | None,
        dqn: DQN,
    ) -> None:
        self._settings = settings
        self._store = store
        self._spaces, self._count_visits = dqn.spaces, dqn.count_visits
        self._scorer = BonusScorer(settings.bonus, dqn.spaces, torch.get_num_threads())
        self._evicted: list[SegmentId] = []
        # Redis also refuses a resent segment, but forgets what it has seen when it restarts.
        self._last_sequences: dict[int, int] = {}
        self._sync_timer = Timer(_SECONDS_BETWEEN_SYNCS)
        self.arrivals: deque[Arrival] = deque()
        self.log = SegmentLog(folder.replay)
        max_bytes = replay_byte_limit(settings, store.memory_limit_bytes())
        self.index = ReplayIndex(settings.replay, settings.heads, max_bytes)
        self.cache = FrameCache(
            dqn.spaces, cached_frames(settings, dqn.spaces, dqn.device), dqn.device
        )
        self._gammas = np.array(settings.gammas)
        self.places = Places(saved.groups["places"] if saved else None)
        state = saved.description["ingest"] if saved else {}
        self._monte_carlo = MonteCarloTargets(
            settings, self.index, dqn.state_values, state.get("tails")
        )
        self.largest_reward: float = state.get("largest_reward", float(settings.clip_rewards))
        """The largest size that a reward has had, and 1 where they are clipped."""
        self.episodes = Episodes(folder, state.get("episodes"))
        self.search = Search(settings, state.get("search"))
        self.steps: int = state.get("steps", 0)
        self.next_serial: int = state.get("next_serial", 0)
        self._earlier_seconds: float = state.get("seconds", 0.0)
        # The log keeps the longest window that the run has had, which a resume with less room
        # would otherwise destroy.
        saved_window_steps = len(saved.groups["replay"]["priorities"]) if saved else 0
        self._kept_steps: int = state.get("kept_steps", saved_window_steps)
        self._kept_segment_ends: deque[int] = deque()
        self.unsaved_warm_steps = 0
        """Those after both the warm-up and the checkpoint, whose updates a kill has lost."""
        store.claim()
        self._follow_log(saved)
        self.episodes.open(self.steps)
        store.delete_strays(self.index.segment_ids())
        store.set_taken_steps(self.steps)
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Time spent training, over all invocations."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def reward_unit(self) -> float:
        """The bonus is in this unit, so that it has the same effect at any size of rewards."""
        return self.largest_reward or 1

    @property
    def oldest_needed_serial(self) -> int:
        return self.next_serial - max(self.index.segments, len(self._kept_segment_ends))

    @property
    def is_warm(self) -> bool:
        return self.index.added >= self._settings.replay.min_steps and len(self.index) > 0

    @property
    def is_complete(self) -> bool:
        return self.steps >= self._settings.steps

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
        arrival = self.arrivals.popleft()
        self._advance(arrival.record, arrival.segment)
        self._add_to_window(arrival)
        return arrival

    def get_state(self) -> tuple[dict[str, Any], dict[str, dict[str, Array]]]:
        self.log.sync()
        description = {
            "steps": self.steps,
            "next_serial": self.next_serial,
            "seconds": self.seconds,
            "episodes": self.episodes.get_state(),
            "search": self.search.get_state(),
            "largest_reward": self.largest_reward,
            "kept_steps": self._kept_steps,
            "capacity": self._settings.replay.capacity,
            "tails": self._monte_carlo.get_state(self.oldest_needed_serial),
        }
        return description, {
            **self._scorer.get_state(),
            "places": self.places.get_state(),
            "replay": self.index.get_state(),
        }

    def close(self) -> None:
        self.log.close()
        self.episodes.close()

    def _take(self, segment_id: SegmentId, encoded: bytes, steps: int) -> Arrival | None:
        try:
            segment = Segment.decode(encoded, self._spaces)
        except Damaged as error:
            logger.warning("On its way to the learner, %s; it is left out", error)
            self._store.delete([segment_id])
            return None
        counts = self._scorer.count(segment)
        self._note_rewards(segment)
        bonuses = self._scorer.bonuses(segment, counts, self.reward_unit)
        serial = self.next_serial + len(self.arrivals)
        record = Record(serial, steps + segment.new_steps, self.seconds, bonuses, encoded)
        self.log.append(record)
        return self._unpack(record, segment, counts, self.search.follow(segment, serial))

    def _follow_log(self, saved: Checkpoint | None) -> None:
        """Refill the replay, and catch up on the segments that came after the checkpoint."""
        saved_serial = self.next_serial
        saved_capacity = saved.description["ingest"].get("capacity", 0) if saved else 0
        added_when_saved = 0
        if saved:
            self._scorer.set_state(saved.groups)
        for record in self.log.records():
            segment = Segment.decode(record.encoded_segment, self._spaces)
            self._store.refill(segment.id, record.encoded_segment)
            is_saved = record.serial < saved_serial
            ends_search = not is_saved and self.search.follow(segment, record.serial)
            self._note_rewards(segment)
            if not is_saved:
                self._scorer.bonuses(segment, self._scorer.count(segment))
                self._advance(record, segment)
                self._earlier_seconds = record.seconds
                self._kept_steps += (self._kept_steps < saved_capacity) * segment.new_steps
                self.unsaved_warm_steps += self.is_warm * segment.new_steps
            if segment.ends_episode:
                self.episodes.restore(record, segment)
            self._scorer.remember(segment, record.bonuses)
            self._add_to_window(self._unpack(record, segment, np.zeros(0), ends_search))
            self._trim()
            if is_saved:
                added_when_saved = self.index.added
        if saved:
            self.index.set_state(saved.groups["replay"], added_when_saved)

    def _note_rewards(self, segment: Segment) -> None:
        if not self._settings.clip_rewards:
            self.largest_reward = max(self.largest_reward, float(np.abs(segment.rewards).max()))

    def _advance(self, record: Record, segment: Segment) -> None:
        self.steps, self.next_serial = record.steps, record.serial + 1
        if self._settings.network.is_table:
            new = slice(segment.carried_steps, len(segment.actions))
            self._count_visits(segment.frames[new], segment.actions[new])
        self.places.add(segment.places)
        if segment.ends_episode:
            self.episodes.add(record, segment)

    def _unpack(
        self, record: Record, segment: Segment, counts: Array, ends_search: bool
    ) -> Arrival:
        settings, size = self._settings, len(record.encoded_segment)
        rewards = head_rewards(segment.rewards, record.bonuses, settings)
        is_search = self.search.includes(segment, record.serial)
        longest_steps = settings.bonus.n_steps if is_search else None
        transitions = to_transitions(
            segment, size, rewards, self._gammas, settings.n_steps, longest_steps
        )
        transitions["is_search"] = is_search
        frames = segment.frames if self.cache.capacity else None
        most_novel = self._scorer.most_novel(segment, counts)
        return Arrival(
            record,
            segment,
            rewards,
            transitions,
            frames,
            counts,
            most_novel,
            is_search,
            ends_search,
        )

    def _add_to_window(self, arrival: Arrival) -> None:
        record, segment, rewards, transitions, frames, *_ = arrival
        self._last_sequences[segment.id.actor] = segment.id.sequence
        if frames is not None:
            transitions["frame_number"] += self.cache.append(frames)
        self._evicted += self.index.add(segment.id, len(record.encoded_segment), transitions)
        self._kept_steps = max(self._kept_steps, len(self.index))
        self._kept_segment_ends.append(record.steps)
        while self._kept_segment_ends[0] < record.steps - self._kept_steps:
            self._kept_segment_ends.popleft()
        if arrival.ends_search:  # Its long returns are of detours, and would hold score down.
            self.index.retire_search()
        self._monte_carlo.add(
            segment, record.serial, rewards[: len(transitions)], arrival.is_search
        )

    def _trim(self) -> None:
        self._store.delete(self._evicted)
        self._evicted.clear()
