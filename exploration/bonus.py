"""The exploration bonus of each step, and the rewards that each value head learns."""

import math
from collections.abc import Mapping

import numpy as np

from qfleet.core.settings import BonusSettings, Settings
from qfleet.core.spaces import Array, Spaces
from qfleet.replay.segment import Ending, Segment

from .counts.cts import CTS, exploration_bonus, pseudo_count
from .counts.pseudo_counts import make_density_model
from .pictures import NovelFrame

_MEAN_WINDOW_SHARE = 0.1
_MOST_TIMES_THE_MEAN = 10


class BonusScorer:
    """One count model for the whole fleet, which learns each visited frame once."""

    def __init__(self, settings: BonusSettings, spaces: Spaces, threads: int = 1) -> None:
        self._settings = settings
        self.model, self._to_inputs = make_density_model(settings, spaces, threads)
        self._mean_bonus, self._counted_steps = 0.0, 0
        self._last_bonuses: dict[tuple[int, int], tuple[int, Array]] = {}

    def count(self, segment: Segment) -> Array:
        """Learn the frames that the segment's new steps led to; return their pseudo-counts."""
        if not (self._settings.beta and segment.new_steps):
            return np.full(segment.new_steps, np.inf)
        return pseudo_count(*self.model.update(self._to_inputs(segment.new_frames)))

    def bonuses(self, segment: Segment, counts: Array, reward_unit: float = 1) -> Array:
        """One for every step: carried steps keep the bonus that they got when they were new."""
        new = exploration_bonus(counts, self._settings.beta)
        if self._settings.has_own_head and segment.new_steps:
            new = self._rescaled(new * is_first_sight(segment.frames)[-segment.new_steps :])
        else:  # It is added to the reward.
            new *= reward_unit
        steps, last = self._last_bonuses.get((segment.id.actor, segment.game), (0, np.zeros(0)))
        if steps != segment.episode_steps - segment.new_steps:  # The segment before was lost.
            last = np.zeros(segment.carried_steps)
        bonuses = np.append(last[len(last) - segment.carried_steps :], new).astype(np.float32)
        self.remember(segment, bonuses)
        return bonuses

    def remember(self, segment: Segment, bonuses: Array) -> None:
        """Keep the bonuses that the game's next segment will carry."""
        game = segment.id.actor, segment.game
        self._last_bonuses[game] = segment.episode_steps, bonuses.copy()
        if segment.ending != Ending.CONTINUES:
            del self._last_bonuses[game]

    def most_novel(self, segment: Segment, counts: Array) -> NovelFrame | None:
        """Of the segment that was counted last."""
        if segment.spaces.kind != "image" or not np.isfinite(counts).any():
            return None
        t, model = int(counts.argmin()), self.model
        probabilities = model.last_probabilities(t) if isinstance(model, CTS) else None
        return NovelFrame(counts[t], segment.new_frames[t].copy(), probabilities)

    def get_state(self) -> dict[str, dict[str, Array]]:
        mean = {"value": np.array([self._mean_bonus]), "steps": np.array([self._counted_steps])}
        return {"counts": self.model.get_state(), "mean_bonus": mean}

    def set_state(self, groups: Mapping[str, Mapping[str, Array]]) -> None:
        self.model.set_state(groups["counts"])
        mean = groups["mean_bonus"]
        self._mean_bonus, self._counted_steps = mean["value"].item(), mean["steps"].item()

    def _rescaled(self, bonuses: Array) -> Array:
        """So that they average beta, however large the counts have grown."""
        self._counted_steps += len(bonuses)
        rate = min(1, len(bonuses) / (_MEAN_WINDOW_SHARE * self._counted_steps))
        self._mean_bonus += rate * (bonuses.mean() - self._mean_bonus)
        times_the_mean = bonuses / (self._mean_bonus or 1)
        rescaled: Array = self._settings.beta * np.minimum(times_the_mean, _MOST_TIMES_THE_MEAN)
        return rescaled


def is_first_sight(frames: Array) -> Array:
    """False for each frame that is the same as an earlier one."""
    firsts: dict[bytes, int] = {}
    return np.array([firsts.setdefault(it.tobytes(), t) == t for t, it in enumerate(frames)])


def head_rewards(rewards: Array, bonuses: Array, settings: Settings) -> Array:
    """A row for each step, and a column for each value head."""
    most = 1 if settings.clip_rewards else math.inf
    if settings.bonus.has_own_head:
        # Less its mean, so that novelty's values lie about 0 and the end of a game is no loss.
        return np.stack([rewards.clip(-most, most), bonuses - settings.bonus.beta], axis=1)
    shared: Array = (rewards + bonuses).clip(-most, most)[:, None]
    return shared
