"""A search is what explorers play while a run's rewards are sparse.

`docs/exploration.md` says how its steps are learned from, and why.
"""

from dataclasses import asdict
from typing import Any

from ..agent.arrays import Array
from ..agent.settings import Settings
from ..agent.sparsity import RewardTally
from ..replay.segment import Segment


class Search:
    def __init__(self, settings: Settings, state: dict[str, Any] | None = None) -> None:
        self._settings = settings
        self._tally = RewardTally(**state["tally"]) if state else RewardTally()
        self._has_succeeded: bool = state["has_succeeded"] if state else False

    def follow(self, segment: Segment) -> None:
        settings, tally = self._settings, self._tally
        is_warm = tally.steps >= settings.replay.min_steps
        was_on = settings.bonus.has_own_head and is_warm and tally.is_sparse
        tally.add(segment.rewards[segment.carried_steps :])
        self._has_succeeded |= was_on and not tally.is_sparse

    def includes(self, segment: Segment) -> bool:
        return segment.novelty_weight > 0 and self._tally.is_sparse

    def needs_exact_positions(self, transitions: Array) -> Array:
        """Novelty lies in them, and shifts would blur what a search has learned of them."""
        needs: Array = transitions["is_search"] | self._has_succeeded
        return needs

    def get_state(self) -> dict[str, Any]:
        return {"tally": asdict(self._tally), "has_succeeded": self._has_succeeded}
