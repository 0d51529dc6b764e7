"""The intrinsic reward of Bellemare et al. 2016, from our density models or a user's own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

import numpy as np
import torch

from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.user_code import load_function

from .cts import CTS, to_symbols
from .histograms import VECTOR_BINS, Histograms, bins_of_parts, to_bins


class DensityModel(Protocol):
    def update(self, frames: Array, /) -> tuple[Array, Array]:
        """Learn the frames in order; return each one's log-probability just before and after."""

    def get_state(self) -> dict[str, Array]: ...

    def set_state(self, state: Mapping[str, Array]) -> None: ...


def pseudo_count(log_prob: Array, log_recoding_prob: Array) -> Array:
    """N = rho (1 - rho') / (rho' - rho), in logarithms since rho itself underflows."""
    gain = log_recoding_prob - log_prob
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        return np.where(gain > 0, -np.expm1(log_recoding_prob) / np.expm1(gain), np.inf)


class PseudoCounts:
    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self._own_model = settings.bonus.model
        self.model, self._to_inputs = _density_model(self._own_model, spaces)
        self.get_state, self.set_state = self.model.get_state, self.model.set_state
        self.last_counts = np.zeros(0)

    def __call__(self, frames: Array) -> Array:
        logs = np.array(self.model.update(self._to_inputs(frames)), float)
        if self._own_model and (
            logs.shape != (2, len(frames)) or not (logs <= 0).all() or np.isinf(logs[1]).any()
        ):
            raise QfleetError(
                f"{self._own_model}: update should return two arrays with a log-probability for "
                "each frame, none NaN or above 0, and none -inf after learning"
            )
        self.last_counts = pseudo_count(*logs)
        return 1 / np.sqrt(self.last_counts + 0.01)


def _density_model(
    own: str | None, spaces: Spaces
) -> tuple[DensityModel, Callable[[Array], Array]]:
    """The model, and how frames become what it takes."""
    if own:
        return load_function(own)(), to_symbols if spaces.kind == "image" else np.asarray
    if spaces.kind == "image":
        return CTS(torch.get_num_threads()), to_symbols
    if spaces.kind in ("discrete", "hashed"):
        return Histograms(1, spaces.size), lambda states: states[:, None] % spaces.size
    to_symbols_of = partial(bins_of_parts, spaces) if spaces.parts else to_bins
    return Histograms(to_symbols_of(spaces.random_frames(1)).size, VECTOR_BINS), to_symbols_of
