"""The exploration bonus of each step, and the rewards that each value head learns."""

import math
from collections.abc import Mapping

import numpy as np

from qfleet.core import Array, Settings, Spaces
from qfleet.replay.segment import Ending, Segment

from .rewards import CheckedReward

_MEAN_WINDOW_SHARE = 0.1
_MOST_TIMES_THE_MEAN = 10


class Bonus:
    """One intrinsic reward for the whole fleet, which sees each visited frame once."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self._settings = settings.bonus
        self.reward = CheckedReward(settings, spaces)
        self._mean_bonus, self._counted_steps = 0.0, 0
        self._last_bonuses: dict[tuple[int, int], tuple[int, Array]] = {}

    def raw_bonuses(self, segment: Segment) -> Array:
        """Those of the segment's new steps, whose frames are learned."""
        if not (self._settings.beta and segment.new_steps):
            return np.zeros(segment.new_steps)
        return self._settings.beta * self.reward(segment.new_frames)

    def bonuses(self, segment: Segment, raw: Array, reward_unit: float) -> Array:
        """One for every step: carried steps keep the bonus that they got when they were new."""
        settings, new = self._settings, raw
        if not settings.has_own_head:  # It is added to the reward.
            new = raw * reward_unit
        elif segment.new_steps:
            if settings.has("first-sight"):
                new = raw * _is_first_sight(segment.frames)[-segment.new_steps :]
            new = self._rescaled(new) if settings.has("rescaling") else new
        steps, last = self._last_bonuses.get((segment.id.actor, segment.env), (0, np.zeros(0)))
        if steps != segment.episode_steps - segment.new_steps:  # The segment before was lost.
            last = np.zeros(segment.carried_steps)
        return np.append(last[len(last) - segment.carried_steps :], new).astype(np.float32)

    def remember(self, segment: Segment, bonuses: Array) -> None:
        """Keep the bonuses that the episode's next segment will carry."""
        env = segment.id.actor, segment.env
        self._last_bonuses[env] = segment.episode_steps, bonuses.copy()
        if segment.ending != Ending.CONTINUES:
            del self._last_bonuses[env]

    def get_state(self) -> dict[str, dict[str, Array]]:
        mean = {"value": np.array([self._mean_bonus]), "steps": np.array([self._counted_steps])}
        return {"counts": self.reward.get_state(), "mean_bonus": mean}

    def set_state(self, groups: Mapping[str, Mapping[str, Array]]) -> None:
        self.reward.set_state(groups["counts"])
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


def reward_unit(settings: Settings, largest_reward: float) -> float:
    """The bonus is in this unit, so that it has the same effect at any size of rewards."""
    return largest_reward if largest_reward and settings.bonus.has("reward-unit") else 1


def head_rewards(rewards: Array, bonuses: Array, settings: Settings) -> Array:
    """A row for each step, and a column for each value head."""
    most, bonus = 1 if settings.clip_rewards else math.inf, settings.bonus
    if bonus.has_own_head:
        # Less its mean, so that novelty's values lie about 0 and an episode's end is no loss.
        novelty = bonuses - bonus.beta * bonus.has("centring")
        return np.stack([rewards.clip(-most, most), novelty], axis=1)
    shared: Array = (rewards + bonuses).clip(-most, most)[:, None]
    return shared


def _is_first_sight(frames: Array) -> Array:
    """False for each frame that is the same as an earlier one."""
    firsts: dict[bytes, int] = {}
    return np.array([firsts.setdefault(it.tobytes(), t) == t for t, it in enumerate(frames)])
