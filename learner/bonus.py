"""The exploration bonus of each step, and the rewards that each value head learns."""

import math
from collections.abc import Callable

import numpy as np

from ..agent.arrays import Array
from ..agent.settings import BonusSettings, Settings
from ..agent.spaces import Spaces
from ..replay.segment import Ending, Segment
from .counts import CTS, exploration_bonus, pseudo_count, to_symbols
from .histograms import VECTOR_BINS, Histograms, to_bins


class BonusScorer:
    """One count model for the whole fleet, which learns each visited frame once."""

    def __init__(self, settings: BonusSettings, spaces: Spaces, threads: int = 1) -> None:
        self._beta = settings.beta
        self.model, self._to_symbols = _density_model(spaces, threads)
        self._last_bonuses: dict[tuple[int, int], tuple[int, Array]] = {}

    def count(self, segment: Segment) -> Array:
        """Learn the frames that the segment's new steps led to; return their pseudo-counts."""
        if not (self._beta and segment.new_steps):
            return np.full(segment.new_steps, np.inf)
        return pseudo_count(*self.model.update(self._to_symbols(segment.new_frames)))

    def bonuses(self, segment: Segment, counts: Array) -> Array:
        """One for every step: carried steps keep the bonus that they got when they were new."""
        steps, last = self._last_bonuses.get((segment.id.actor, segment.game), (0, np.zeros(0)))
        if steps != segment.episode_steps - segment.new_steps:  # The segment before was lost.
            last = np.zeros(segment.carried_steps)
        carried = last[len(last) - segment.carried_steps :]
        bonuses = np.append(carried, exploration_bonus(counts, self._beta)).astype(np.float32)
        self.remember(segment, bonuses)
        return bonuses

    def remember(self, segment: Segment, bonuses: Array) -> None:
        """Keep the bonuses that the game's next segment will carry."""
        game = segment.id.actor, segment.game
        self._last_bonuses[game] = segment.episode_steps, bonuses.copy()
        if segment.ending != Ending.CONTINUES:
            del self._last_bonuses[game]


def head_rewards(rewards: Array, bonuses: Array, settings: Settings) -> Array:
    """A row for each step, and a column for each value head."""
    most = 1 if settings.clip_rewards else math.inf
    if settings.bonus.has_own_head:
        return np.stack([rewards.clip(-most, most), bonuses], axis=1)
    shared: Array = (rewards + bonuses).clip(-most, most)[:, None]
    return shared


def _density_model(
    spaces: Spaces, threads: int
) -> tuple[CTS | Histograms, Callable[[Array], Array]]:
    """The model, and how frames become its symbols."""
    if spaces.kind == "image":
        return CTS(threads), to_symbols
    if spaces.kind == "discrete":
        return Histograms(1, spaces.size), lambda states: states[:, None]
    return Histograms(math.prod(spaces.frame_shape), VECTOR_BINS), to_bins
