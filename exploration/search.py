"""Explorers search while the games that are played for score alone rarely get a reward.

`docs/exploration.md` says how a search is played and learned from, and why.
"""

from bisect import bisect
from typing import Any

import numpy as np

from qfleet.core.settings import SPARSE_STEPS_PER_REWARD, Settings
from qfleet.core.spaces import Array
from qfleet.replay.segment import Segment


class Search:
    """It remembers when it was on, so that a resume gives each segment the label that it had."""

    def __init__(self, settings: Settings, state: dict[str, Any] | None = None) -> None:
        self._settings, state = settings, state or {}
        self._rewards: int = state.get("rewards", 0)
        self._steps: int = state.get("steps", 0)
        self._has_succeeded: bool = state.get("has_succeeded", False)
        # The serial numbers of the segments with which it went off and on, by turns.
        self._switches: list[int] = list(state.get("switches", [] if self.is_on else [0]))

    @property
    def is_on(self) -> bool:
        is_sparse = self._rewards * SPARSE_STEPS_PER_REWARD <= self._steps
        return self._settings.bonus.has_own_head and is_sparse and not self._has_succeeded

    def follow(self, segment: Segment, serial: int) -> bool:
        """True for the one segment with which a search that has lasted succeeds, for good."""
        if segment.novelty_weight:
            return False
        was_on, has_lasted = self.is_on, self._steps >= self._settings.replay.min_steps
        self._rewards += int(np.count_nonzero(segment.rewards[segment.carried_steps :]))
        self._steps += segment.new_steps
        if self.is_on == was_on:
            return False
        self._switches.append(serial)
        self._has_succeeded = was_on and has_lasted
        return self._has_succeeded

    def includes(self, segment: Segment, serial: int) -> bool:
        return segment.novelty_weight > 0 and bisect(self._switches, serial) % 2 == 0

    def needs_exact_positions(self, transitions: Array) -> Array:
        """Novelty lies in them, and shifts would blur what a search has learned of them."""
        needs: Array = transitions["is_search"] | self._has_succeeded
        return needs

    def get_state(self) -> dict[str, Any]:
        return {
            "rewards": self._rewards,
            "steps": self._steps,
            "has_succeeded": self._has_succeeded,
            "switches": list(self._switches),
        }
