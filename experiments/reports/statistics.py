"""Aggregates over games and seeds, as in Agarwal et al. 2021 and its library, rliable.

Scores are (seed, game). The statistics also take a batch of such tables, as the first axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qfleet.core import Array

# From two seeds, the bootstrap can only give back their range.
LEAST_SEEDS_FOR_INTERVAL = 3
_ROUNDS, _SAMPLES_PER_ROUND = 10, 1000


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(scores: Array) -> Array:
    """The mean of the middle half of all runs."""
    runs = np.sort(scores.reshape(*scores.shape[:-2], -1))
    quarter = runs.shape[-1] // 4
    mean: Array = runs[..., quarter : runs.shape[-1] - quarter].mean(axis=-1)
    return mean


def mean(scores: Array) -> Array:
    value: Array = scores.mean(axis=(-2, -1))
    return value


def probability_of_improvement(x: Array, y: Array) -> Array:
    """The chance that a run of x beats a run of y on a game picked at random. A tie counts half."""
    signs = np.sign(x[..., :, None, :] - y[..., None, :, :])
    probability: Array = (1 + signs.mean(axis=(-3, -2, -1))) / 2
    return probability


def estimate(statistic: Callable[..., Array], *tables: Array) -> Estimate:
    """With its 95% interval by the stratified bootstrap: each game's seeds are redrawn apart."""
    value, rng = float(statistic(*tables)), np.random.default_rng(0)
    if min(map(len, tables)) < LEAST_SEEDS_FOR_INTERVAL:
        return Estimate(value)

    def redrawn(table: Array) -> Array:
        seeds = rng.integers(len(table), size=(_SAMPLES_PER_ROUND, *table.shape))
        return np.take_along_axis(table[None], seeds, axis=1)

    samples = [statistic(*map(redrawn, tables)) for _ in range(_ROUNDS)]
    return Estimate(value, *np.percentile(samples, [2.5, 97.5]).tolist())
