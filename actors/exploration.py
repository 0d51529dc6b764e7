"""How each game of the fleet chooses its actions. `docs/exploration.md` has the reasons."""

import numpy as np

from ..agent.arrays import Array
from ..agent.networks import NOVELTY, SCORE

# Of every eight games, one always plays for score alone, and one always explores.
_TEAM_GAMES, _SCORER, _EXPLORER = 8, 0, 1
# The others explore after an episode that had fewer rewards than one in so many steps.
SPARSE_STEPS_PER_REWARD = 200
_MOST_EXPLORER_EPSILON = 0.25


def share_of_games(slot: int, fleet_size: int, fleet_games: int) -> range:
    """The numbers in the fleet of one actor's games."""
    return range(slot * fleet_games // fleet_size, (slot + 1) * fleet_games // fleet_size)


def novelty_weight(number: int, fleet_games: int, last_rewards_per_step: float) -> float:
    """The share of novelty that a game adds to score in its next episode."""
    role, is_sparse = number % _TEAM_GAMES, last_rewards_per_step < 1 / SPARSE_STEPS_PER_REWARD
    explores = role == _EXPLORER or (role != _SCORER and is_sparse)
    return explores * (number + 1) / fleet_games


def least_epsilons(novelty_weights: Array) -> Array:
    """Novelty leads to the edge of what is known, but only a random action crosses it."""
    least: Array = _MOST_EXPLORER_EPSILON * novelty_weights**2
    return least


def blend_heads(head_values: Array, weights: Array) -> Array:
    values: Array = head_values[:, SCORE]
    if head_values.shape[1] > NOVELTY:
        values = values + weights[:, None] * head_values[:, NOVELTY]
    return values


def epsilon_greedy(values: Array, epsilon: Array | float, rng: np.random.Generator) -> Array:
    games, num_actions = values.shape
    explores = rng.random(games) < epsilon
    return np.where(explores, rng.integers(num_actions, size=games), values.argmax(axis=1))
