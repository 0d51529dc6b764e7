"""How each game of the fleet chooses its actions. `docs/exploration.md` has the reasons."""

import numpy as np

from qfleet.agent.networks import NOVELTY, SCORE
from qfleet.core.settings import SPARSE_STEPS_PER_REWARD
from qfleet.core.spaces import Array

# Of every eight games, one always plays for score alone, and one always explores.
# The others explore during a search.
_TEAM_GAMES, _SCORER, _EXPLORER = 8, 0, 1
_MOST_DASHES_PER_STEP = 0.15
_DASH_EXPONENT, _LONGEST_DASH_STEPS = 2, 30


def share_of_envs(slot: int, fleet_size: int, fleet_envs: int) -> range:
    """The numbers in the fleet of one actor's games."""
    return range(slot * fleet_envs // fleet_size, (slot + 1) * fleet_envs // fleet_size)


def novelty_weight(number: int, fleet_envs: int, is_searching: bool) -> float:
    """The share of novelty that a game adds to score in its next episode."""
    role = number % _TEAM_GAMES
    explores = role == _EXPLORER or (role != _SCORER and is_searching)
    return explores * (number + 1) / fleet_envs


class ReturnThenExplore:
    """An explorer first plays for score, so that it explores from where gains have led.

    It wants from one gain up to the most that any game beside it got in its last episode, and gives
    up when the next is long in coming.
    """

    def __init__(self, games: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._gains, self._last_gains, self._wanted_gains = np.zeros((3, games), int)
        self._steps_left = np.zeros(games, int)

    @property
    def are_cold(self) -> Array:
        return (self._gains >= self._wanted_gains) | (self._steps_left <= 0)

    @property
    def are_fulfilled(self) -> Array:
        return (self._gains >= self._wanted_gains) & (self._wanted_gains > 0)

    def note(self, rewards: Array) -> None:
        self._steps_left = np.where(rewards > 0, SPARSE_STEPS_PER_REWARD, self._steps_left - 1)
        self._gains += rewards > 0

    def begin_episode(self, game: int) -> None:
        self._last_gains[game], self._gains[game] = self._gains[game], 0
        self._wanted_gains[game] = np.ceil(self._rng.random() * self._last_gains.max())
        self._steps_left[game] = SPARSE_STEPS_PER_REWARD


class EzGreedy:
    """Novelty leads to the edge of what is known, but only a random action crosses it.

    An explorer holds one for n steps, with a chance that falls as 1 / n^2 (Dabney et al. 2021).
    """

    def __init__(self, games: int, num_actions: int, rng: np.random.Generator) -> None:
        self._num_actions, self._rng = num_actions, rng
        self._actions, self._steps_left = np.zeros(games, int), np.zeros(games, int)

    def override(self, actions: Array, novelty_weights: Array) -> Array:
        rng = self._rng
        starts = rng.random(len(actions)) < _MOST_DASHES_PER_STEP * novelty_weights**2
        for game in np.flatnonzero(starts & (self._steps_left <= 0)):
            self._actions[game] = rng.integers(self._num_actions)
            self._steps_left[game] = min(rng.zipf(_DASH_EXPONENT), _LONGEST_DASH_STEPS)
        self._steps_left -= 1
        return np.where(self._steps_left >= 0, self._actions, actions)

    def stop(self, game: int) -> None:
        self._steps_left[game] = 0


def blend_heads(head_values: Array, weights: Array, ignores_score: Array) -> Array:
    values: Array = np.where(ignores_score[:, None], 0, head_values[:, SCORE])
    if head_values.shape[1] > NOVELTY:
        values = values + weights[:, None] * head_values[:, NOVELTY]
    return values


def epsilon_greedy(values: Array, epsilon: Array | float, rng: np.random.Generator) -> Array:
    games, num_actions = values.shape
    explores = rng.random(games) < epsilon
    return np.where(explores, rng.integers(num_actions, size=games), values.argmax(axis=1))
