"""What every process agrees on: settings, presets, spaces and the run folder. No PyTorch."""

from .errors import QfleetError
from .settings import NOVELTY, SCORE, Settings
from .spaces import Array, Spaces

__all__ = ["NOVELTY", "SCORE", "Array", "QfleetError", "Settings", "Spaces"]
