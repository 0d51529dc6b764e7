"""Cuts the steps of one episode into segments."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qfleet.core import Array, QfleetError, Spaces

from .segment import Ending, Segment, SegmentId, compress


@dataclass
class SegmentBuilder:
    spaces: Spaces
    ids: Iterator[SegmentId]
    actor_slot: int
    env: int
    segment_steps: int
    n_steps: int

    def begin_episode(self, observation: Array, tag: float = 0, mask: Array | None = None) -> None:
        self._frames = list(observation.reshape(-1, *self.spaces.frame_shape).copy())
        self._tag, self._held_since = tag, 0.0
        self._actions: list[int] = []
        self._rewards: list[float] = []
        self._masks, self._places = [self._packed(mask)], bytearray()
        self._carried_steps = 0
        self._episode_score = 0.0
        self._episode_steps = 0

    def add(
        self,
        action: int,
        reward: float,
        frame: Array,
        ending: Ending,
        place: bytes = b"",
        mask: Array | None = None,
    ) -> Segment | None:
        """Record a step; return the segment that it completes, if any."""
        if not self._new_steps:
            self._held_since = time.monotonic()
        self._frames.append(frame)
        self._actions.append(action)
        self._rewards.append(reward)
        self._masks.append(self._packed(mask))
        self._places += place
        self._episode_score += reward
        self._episode_steps += 1
        is_full = self._new_steps == self.segment_steps
        return self._cut(ending) if is_full or ending != Ending.CONTINUES else None

    def abandon(self) -> Segment | None:
        """The steps not yet sent of an episode that will not be played on."""
        return self._cut(Ending.ABANDONED) if self._actions else None

    def cut_overdue(self, hold_seconds: float) -> Segment | None:
        """The steps not yet sent, if the first of them has been held for too long."""
        is_overdue = self._new_steps and time.monotonic() - self._held_since >= hold_seconds
        return self._cut(Ending.CONTINUES) if is_overdue else None

    @property
    def _new_steps(self) -> int:
        return len(self._actions) - self._carried_steps

    def _packed(self, mask: Array | None) -> bytes:
        if mask is None:
            return b"\xff" * self.spaces.mask_bytes
        if not self.spaces.has_masks:
            raise QfleetError("an action_mask has appeared late: give one from `reset` on")
        return np.packbits(mask).tobytes()

    def _cut(self, ending: Ending) -> Segment:
        block_ends, blocks = compress(np.stack(self._frames))
        segment = Segment(
            spaces=self.spaces,
            id=next(self.ids),
            actor_slot=self.actor_slot,
            env=self.env,
            tag=self._tag,
            ending=ending,
            carried_steps=self._carried_steps,
            episode_score=self._episode_score,
            episode_steps=self._episode_steps,
            actions=np.array(self._actions),
            rewards=np.array(self._rewards, np.float32),
            masks=np.frombuffer(b"".join(self._masks), np.uint8).reshape(len(self._masks), -1),
            block_ends=block_ends,
            blocks=blocks,
            places=np.frombuffer(bytes(self._places), np.uint8).reshape(-1, 3),
        )
        open_steps = min(self.n_steps - 1, len(self._actions))
        self._carried_steps = open_steps if ending == Ending.CONTINUES else 0
        done = len(self._actions) - self._carried_steps
        del self._frames[:done], self._actions[:done], self._rewards[:done]
        del self._masks[:done], self._places[:]
        return segment
