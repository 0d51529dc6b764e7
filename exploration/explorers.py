"""Explorers add novelty's values to score's. `docs/exploration.md` has the reasons."""

from collections.abc import Mapping

import numpy as np

from qfleet.core import Array
from qfleet.core.settings import NOVELTY, SCORE, BonusSettings

from .behaviour import Behaviour, epsilon_greedy
from .search import SPARSE_STEPS_PER_REWARD

# Of every eight environments, one always plays for score alone, and one always explores.
# The others explore during a search.
_TEAM_ENVS, _SCORER, _EXPLORER = 8, 0, 1
_MOST_HOLDS_PER_STEP = 0.15
_HOLD_EXPONENT, _LONGEST_HOLD_STEPS = 2, 30


class Explorers(Behaviour):
    """An episode's tag is its novelty weight. `numbers` are the environments' in the fleet."""

    def __init__(
        self, settings: BonusSettings, numbers: range, fleet_envs: int, rng: np.random.Generator
    ) -> None:
        super().__init__(rng)
        self._has, self._numbers, self._fleet_envs = settings.has, numbers, fleet_envs
        self._weights = np.zeros(len(numbers))
        self._ez_greedy = EzGreedy(len(numbers), rng)
        self._returning = ReturnThenExplore(len(numbers), rng)

    def begin_episode(self, i: int, signal: Mapping[str, float]) -> float:
        role, is_searching = self._numbers[i] % _TEAM_ENVS, self._is_searching(signal)
        if role == _EXPLORER:
            explores = is_searching or self._has("explorers")
        else:
            explores = role != _SCORER and is_searching and self._has("more-explorers")
        self._weights[i] = explores * (self._numbers[i] + 1) / self._fleet_envs
        self._ez_greedy.stop(i)
        if self._has("return-then-explore"):
            self._returning.begin_episode(i)
        return float(self._weights[i])

    def actions(
        self, head_values: Array, masks: Array | None, epsilons: Array, signal: Mapping[str, float]
    ) -> Array:
        weights, score = self._weights * self._returning.are_over, head_values[:, SCORE]
        if self._is_searching(signal) and self._has("novelty-alone"):
            # Score would only lead a searcher back to the way that it has just left.
            score = np.where((self._returning.have_arrived & (weights > 0))[:, None], 0, score)
        novelty = (weights * signal.get("reward_unit", 1))[:, None] * head_values[:, NOVELTY]
        actions = epsilon_greedy(score + novelty, epsilons, self._rng, masks)
        if not self._has("ez-greedy"):
            return actions
        return self._ez_greedy.override(actions, weights, score.shape[1], masks)

    def note(self, rewards: Array) -> None:
        self._returning.note(rewards)

    def _is_searching(self, signal: Mapping[str, float]) -> bool:
        """A run begins with a search, before the learner has sent any signal."""
        return bool(signal.get("is_searching", self._has("search")))


class ReturnThenExplore:
    """An explorer first plays for score, so that it explores from where gains have led.

    It wants from one gain up to the most that its actor's last episodes got, and gives
    up when the next is long in coming.
    """

    def __init__(self, envs: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._gains, self._last_gains, self._wanted_gains = np.zeros((3, envs), int)
        self._steps_left = np.zeros(envs, int)

    @property
    def are_over(self) -> Array:
        return (self._gains >= self._wanted_gains) | (self._steps_left <= 0)

    @property
    def have_arrived(self) -> Array:
        return (self._gains >= self._wanted_gains) & (self._wanted_gains > 0)

    def note(self, rewards: Array) -> None:
        self._steps_left = np.where(rewards > 0, SPARSE_STEPS_PER_REWARD, self._steps_left - 1)
        self._gains += rewards > 0

    def begin_episode(self, i: int) -> None:
        self._last_gains[i], self._gains[i] = self._gains[i], 0
        self._wanted_gains[i] = np.ceil(self._rng.random() * self._last_gains.max())
        self._steps_left[i] = SPARSE_STEPS_PER_REWARD


class EzGreedy:
    """Novelty leads to the edge of what is known, but only a random action crosses it.

    An explorer holds one for n steps, with a chance that falls as 1 / n^2 (Dabney et al. 2021).
    """

    def __init__(self, envs: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._actions, self._steps_left = np.zeros(envs, int), np.zeros(envs, int)

    def override(
        self, actions: Array, novelty_weights: Array, num_actions: int, masks: Array | None = None
    ) -> Array:
        rng = self._rng
        starts = rng.random(len(actions)) < _MOST_HOLDS_PER_STEP * novelty_weights**2
        for i in np.flatnonzero(starts & (self._steps_left <= 0)):
            allowed = range(num_actions) if masks is None else masks[i].nonzero()[0]
            self._actions[i] = allowed[rng.integers(len(allowed))]
            self._steps_left[i] = min(rng.zipf(_HOLD_EXPONENT), _LONGEST_HOLD_STEPS)
        if masks is not None:
            self._steps_left *= masks[np.arange(len(masks)), self._actions]
        self._steps_left -= 1
        return np.where(self._steps_left >= 0, self._actions, actions)

    def stop(self, i: int) -> None:
        self._steps_left[i] = 0
