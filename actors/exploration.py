"""How each game of the fleet chooses its actions."""

import numpy as np

from ..agent.arrays import Array
from ..agent.networks import NOVELTY, SCORE


def share_of_games(slot: int, fleet_size: int, fleet_games: int) -> range:
    """The places in the fleet of one actor's games."""
    return range(slot * fleet_games // fleet_size, (slot + 1) * fleet_games // fleet_size)


def novelty_weights(fleet_games: int) -> Array:
    """Even games play for score alone. Odd ones add a share of novelty, rising evenly to 1."""
    weights = np.zeros(fleet_games)
    explorers = fleet_games // 2
    weights[1::2] = np.arange(1, explorers + 1) / max(explorers, 1)
    return weights


def blend_heads(head_values: Array, weights: Array) -> Array:
    values: Array = head_values[:, SCORE]
    if head_values.shape[1] > NOVELTY:
        values = values + weights[:, None] * head_values[:, NOVELTY]
    return values


def epsilon_greedy(values: Array, epsilon: Array | float, rng: np.random.Generator) -> Array:
    games, num_actions = values.shape
    explores = rng.random(games) < epsilon
    return np.where(explores, rng.integers(num_actions, size=games), values.argmax(axis=1))
