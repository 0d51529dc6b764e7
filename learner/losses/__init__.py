"""The loss seam, and what a loss of one's own can build on. `docs/extending.md` explains it."""

from .batch import Batch, Loss, allowed, taken
from .td import regression, td_loss, td_targets

__all__ = ["Batch", "Loss", "allowed", "regression", "taken", "td_loss", "td_targets"]
