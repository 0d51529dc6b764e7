"""The density models that pseudo-counts come from: ours, or a user's own."""

import math
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import safetensors.numpy

from qfleet.core.errors import QfleetError
from qfleet.core.settings import BonusSettings
from qfleet.core.spaces import Array, Spaces
from qfleet.core.user_code import blaming, load_function

from .cts import CTS, to_symbols
from .histograms import VECTOR_BINS, Histograms, to_bins


class DensityModel(Protocol):
    def update(self, frames: Array, /) -> tuple[Array, Array]:
        """Learn the frames in order; return each one's log-probability just before and after."""

    def get_state(self) -> dict[str, Array]: ...

    def set_state(self, state: Mapping[str, Array]) -> None: ...


def make_density_model(
    settings: BonusSettings, spaces: Spaces, threads: int = 1
) -> tuple[DensityModel, Callable[[Array], Array]]:
    """The model, and how frames become what it takes."""
    if settings.model:
        return OwnModel(settings.model), to_symbols if spaces.kind == "image" else np.copy
    if spaces.kind == "image":
        return CTS(threads), to_symbols
    if spaces.kind == "discrete":
        return Histograms(1, spaces.size), lambda states: states[:, None]
    return Histograms(math.prod(spaces.frame_shape), VECTOR_BINS), to_bins


def try_out(settings: BonusSettings, spaces: Spaces) -> None:
    """So that a model that cannot be saved or resumed fails before a run depends on it."""
    model, to_inputs = make_density_model(settings, spaces)
    resumed, _ = make_density_model(settings, spaces)
    inputs = to_inputs(np.zeros((2, *spaces.frame_shape), spaces.frame_dtype))
    model.update(inputs)
    with blaming(f"saving the state of {settings.model}"):
        state = safetensors.numpy.load(safetensors.numpy.save(model.get_state()))
    resumed.set_state(state)
    resumed.update(inputs)


class OwnModel:
    def __init__(self, name: str) -> None:
        self._name = name
        with blaming(name):
            self._model: DensityModel = load_function(name)()

    def update(self, frames: Array) -> tuple[Array, Array]:
        with blaming(self._name):
            logs = np.array(self._model.update(frames), float)
        if logs.shape != (2, len(frames)) or not (logs <= 0).all() or np.isinf(logs[1]).any():
            raise QfleetError(
                f"{self._name}: update should return two arrays with a log-probability for each "
                "frame, none NaN or above 0, and none -inf after learning"
            )
        return logs[0], logs[1]

    def get_state(self) -> dict[str, Array]:
        """Copies, since they are written while the model learns on."""
        with blaming(self._name):
            return {name: np.array(it, order="C") for name, it in self._model.get_state().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        with blaming(self._name):
            self._model.set_state(state)
