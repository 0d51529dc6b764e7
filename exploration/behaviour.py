"""The behaviour seam: how an actor turns values into actions."""

from collections.abc import Mapping

import numpy as np

from qfleet.core import SCORE, Array


class Behaviour:
    """Plain epsilon-greedy play, in each of an actor's environments. Others override it."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def begin_episode(self, i: int, signal: Mapping[str, float]) -> float:
        """Returns the episode's tag, which is 0 for play for score alone."""
        return 0.0

    def actions(self, head_values: Array, epsilons: Array, signal: Mapping[str, float]) -> Array:
        """`head_values` are (environment, head, action). `signal` is the learner's latest."""
        return epsilon_greedy(head_values[:, SCORE], epsilons, self._rng)

    def note(self, rewards: Array) -> None:
        """Is told what each step has earned."""


def epsilon_greedy(values: Array, epsilon: Array | float, rng: np.random.Generator) -> Array:
    envs, num_actions = values.shape
    explores = rng.random(envs) < epsilon
    return np.where(explores, rng.integers(num_actions, size=envs), values.argmax(axis=1))
