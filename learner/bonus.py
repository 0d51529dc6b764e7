"""The exploration bonus of each step, and the rewards that each value head learns."""

import numpy as np

from ..agent.arrays import STACK_FRAMES, Array
from ..agent.settings import BonusSettings
from ..replay.segment import Ending, Segment
from .counts import CTS, exploration_bonus, pseudo_count, to_symbols


class BonusScorer:
    """One count model for the whole fleet, which learns each visited frame once."""

    def __init__(self, settings: BonusSettings, threads: int = 1) -> None:
        self._beta = settings.beta
        self.model = CTS(threads)
        self._last_bonuses: dict[tuple[int, int], tuple[int, Array]] = {}

    def count(self, segment: Segment) -> Array:
        """Learn the frames that the segment's new steps led to; return their pseudo-counts."""
        if not self._beta:
            return np.full(segment.new_steps, np.inf)
        frames = segment.frames[STACK_FRAMES + segment.carried_steps :]
        return pseudo_count(*self.model.update(to_symbols(frames)))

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


def head_rewards(rewards: Array, bonuses: Array, settings: BonusSettings) -> Array:
    """A row for each step, and a column for each value head."""
    if settings.has_own_head:
        return np.stack([rewards.clip(-1, 1), bonuses], axis=1)
    shared: Array = (rewards + bonuses).clip(-1, 1)[:, None]
    return shared
