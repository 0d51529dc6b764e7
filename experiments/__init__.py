"""From runs to results: starting and reading them from Python, sweeps, reports, video, exports."""

from .runs import Run, find_runs
from .training import Training, start

__all__ = ["Run", "Training", "find_runs", "start"]
