"""Explorers search while the games that are played for score alone rarely get a reward.

`docs/exploration.md` says how a search is played and learned from, and why.
"""

from typing import Any

import numpy as np

from ..agent.arrays import Array
from ..agent.settings import SPARSE_STEPS_PER_REWARD, Settings
from ..replay.segment import Segment


class Search:
    def __init__(self, settings: Settings, state: dict[str, Any] | None = None) -> None:
        self._settings, state = settings, state or {}
        self._rewards: int = state.get("rewards", 0)
        self._steps: int = state.get("steps", 0)
        self._has_succeeded: bool = state.get("has_succeeded", False)

    @property
    def is_on(self) -> bool:
        is_sparse = self._rewards * SPARSE_STEPS_PER_REWARD <= self._steps
        return self._settings.bonus.has_own_head and is_sparse

    def follow(self, segment: Segment) -> bool:
        """True for the one segment with which a search that has lasted succeeds."""
        if segment.novelty_weight:
            return False
        has_lasted = self.is_on and self._steps >= self._settings.replay.min_steps
        self._rewards += int(np.count_nonzero(segment.rewards[segment.carried_steps :]))
        self._steps += segment.new_steps
        succeeds = has_lasted and not (self.is_on or self._has_succeeded)
        self._has_succeeded |= succeeds
        return succeeds

    def includes(self, segment: Segment) -> bool:
        return self.is_on and segment.novelty_weight > 0

    def needs_exact_positions(self, transitions: Array) -> Array:
        """Novelty lies in them, and shifts would blur what a search has learned of them."""
        needs: Array = transitions["is_search"] | self._has_succeeded
        return needs

    def get_state(self) -> dict[str, Any]:
        return {
            "rewards": self._rewards,
            "steps": self._steps,
            "has_succeeded": self._has_succeeded,
        }
