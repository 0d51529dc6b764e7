"""The behaviour seam: how an actor turns values into actions."""

from collections.abc import Mapping

import numpy as np

from qfleet.core import SCORE, Array
from qfleet.core.spaces import greedy


class Behaviour:
    """Plain epsilon-greedy play, in each of an actor's environments. Others override it."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def begin_episode(self, i: int, signal: Mapping[str, float]) -> float:
        """Returns the episode's tag, which is 0 for play for score alone."""
        return 0.0

    def actions(
        self, head_values: Array, masks: Array | None, epsilons: Array, signal: Mapping[str, float]
    ) -> Array:
        """`head_values` are (environment, head, action). `signal` is the learner's latest."""
        return epsilon_greedy(head_values[:, SCORE], epsilons, self._rng, masks)

    def note(self, rewards: Array) -> None:
        """Is told what each step has earned."""


def epsilon_greedy(
    values: Array, epsilon: Array | float, rng: np.random.Generator, masks: Array | None = None
) -> Array:
    explores = rng.random(len(values)) < epsilon
    return np.where(
        explores, random_actions(len(values), values.shape[1], rng, masks), greedy(values, masks)
    )


def random_actions(
    envs: int, num_actions: int, rng: np.random.Generator, masks: Array | None
) -> Array:
    if masks is None:
        return rng.integers(num_actions, size=envs)
    return greedy(rng.random(masks.shape), masks)
