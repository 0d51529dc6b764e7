"""What the replay hands to the update."""

from typing import NamedTuple

from .arrays import Array


class Batch(NamedTuple):
    observations: Array
    actions: Array
    returns: Array
    """Discounted sums of up to n rewards, with a column for each value head."""
    discounts: Array
    """gamma to the number of rewards summed, or 0 where the game ended."""
    next_observations: Array
    importance_weights: Array
