"""Explorers search while the episodes that are played for score alone rarely get a reward.

`docs/exploration.md` says how a search is played and learned from, and why.
"""

from bisect import bisect
from typing import Any

import numpy as np

from qfleet.core import NOVELTY, SCORE, Array, Settings
from qfleet.replay.segment import Segment
from qfleet.replay.transitions import Draw

from .rules import Label, ReplayRules

# Rewards, of any size or sign, are sparse if at most one comes in so many steps.
SPARSE_STEPS_PER_REWARD = 200
SEARCH = 1
_OTHER_STEPS_SHARE = 0.05


class Search(ReplayRules):
    """It remembers when it was on, so that a resume gives each segment the label that it had."""

    def __init__(self, settings: Settings, state: dict[str, Any]) -> None:
        self._settings, self._has, state = settings, settings.bonus.has, state.get("search", {})
        self._rewards: int = state.get("rewards", 0)
        self._steps: int = state.get("steps", 0)
        self._has_succeeded: bool = state.get("has_succeeded", False)
        # The serial numbers of the segments with which it went off and on, by turns.
        first = [] if self._is_wanted(SPARSE_STEPS_PER_REWARD) else [0]
        self._switches: list[int] = list(state.get("switches", first))

    @property
    def is_on(self) -> bool:
        return len(self._switches) % 2 == 0

    def follow(self, segment: Segment, serial: int) -> int | None:
        if segment.tag:
            return None
        patience_steps = self._settings.bonus.patience_steps
        is_under_way = self.is_on and self._steps >= patience_steps
        has_lasted = self.is_on and self._steps >= self._settings.replay.min_steps
        self._rewards += int(np.count_nonzero(segment.rewards[segment.carried_steps :]))
        self._steps += segment.new_steps
        steps_per_reward = SPARSE_STEPS_PER_REWARD if is_under_way else patience_steps
        if self._is_wanted(steps_per_reward) == self.is_on:
            return None
        self._switches.append(serial)
        self._has_succeeded = has_lasted
        # Its long returns are of detours, and would hold score's values down.
        return SEARCH if self._has_succeeded and self._has("retirement") else None

    def label(self, segment: Segment, serial: int) -> Label:
        if not segment.tag or bisect(self._switches, serial) % 2:
            return Label()
        horizon_steps = self._settings.bonus.n_steps if self._has("long-returns") else None
        return Label(SEARCH, horizon_steps, self._bounds if self._has("self-imitation") else None)

    def head_weights(self, draw: Draw) -> Array:
        """Score learns from every step. Novelty learns most from the new ones of a search."""
        weights = super().head_weights(draw)
        freshness = 1 / (1 + 8 * draw.ages) ** 2 if self._has("freshness") else 1
        is_search = draw.transitions["label"] == SEARCH
        weights[:, NOVELTY] = np.where(is_search, freshness, _OTHER_STEPS_SHARE)
        weights[:, NOVELTY] *= self._settings.bonus.loss_weight
        return weights

    def may_shift(self, draw: Draw) -> Array:
        """Novelty lies in exact positions, and shifts would blur what has been learned of them."""
        is_exact: Array = (draw.transitions["label"] == SEARCH) | self._has_succeeded
        return ~(is_exact & self._has("exact-positions"))

    def signal(self) -> dict[str, float]:
        return {"is_searching": self.is_on}

    def get_state(self) -> dict[str, Any]:
        counts = {"rewards": self._rewards, "steps": self._steps, "switches": list(self._switches)}
        return {"search": counts | {"has_succeeded": self._has_succeeded}}

    def _is_wanted(self, steps_per_reward: int) -> bool:
        is_sparse = self._rewards * steps_per_reward <= self._steps
        return self._has("search") and is_sparse and not self._has_succeeded

    def _bounds(self, returns: Array) -> Array:
        """Self-imitation (Oh et al. 2018) carries a find back along the whole way at once."""
        # A bound keeps an episode's good luck and drops its bad, which biases the values upwards.
        returns[:, SCORE] *= self._settings.clip_rewards
        return np.where(returns > 0, returns, -np.inf)
