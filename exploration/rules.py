"""The seam for replay rules: how the learner treats the steps of each segment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qfleet.core import Array
from qfleet.replay.segment import Segment
from qfleet.replay.transitions import Draw


class Label(NamedTuple):
    number: int = 0
    """Replay keeps it with each step."""
    horizon_steps: int | None = None
    """How many rewards a return sums, if not `n-steps`."""
    bounds_of: Callable[[Array], Array] | None = None
    """From a finished episode's returns, as (step, head), the least that its targets may be."""


class ReplayRules:
    """Treats all steps alike. Others override it."""

    def follow(self, segment: Segment, serial: int) -> int | None:
        """Sees each segment once. May return the number of a label whose steps are to retire."""
        return None

    def label(self, segment: Segment, serial: int) -> Label:
        """A resume asks again, and must get the same answer."""
        return Label()

    def head_weights(self, draw: Draw) -> Array:
        """As (sample, head): each head's weight in the loss and in the priority."""
        return np.ones_like(draw.transitions["returns"])

    def may_shift(self, draw: Draw) -> Array:
        return np.ones(len(draw.transitions), bool)

    def signal(self) -> dict[str, float]:
        """For the actors' behaviour."""
        return {}

    def get_state(self) -> dict[str, Any]:
        """It is saved as JSON, and given back to the constructor."""
        return {}
