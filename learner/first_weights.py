"""Starts a run from another policy's layers, as far as they fit."""

from pathlib import Path
from typing import NamedTuple

from qfleet.agent.networks import QNetwork
from qfleet.agent.saved_policies import read_policy
from qfleet.core import Array, QfleetError, Settings, Spaces

# What was fitted to the inputs, and to the values. Each is of use only with its layer.
INPUT_STATE = "mean_frame", "frame_scale", "parts", "rows"
VALUE_STATE = "value_shift", "value_scale"


class FirstWeights(NamedTuple):
    arrays: dict[str, Array]
    summary: str


def first_weights(source: Path, settings: Settings, spaces: Spaces) -> FirstWeights:
    saved, network = read_policy(source), QNetwork(settings, spaces)
    state, parameters = network.state_dict(), dict(network.named_parameters())

    def fitting(names: list[str]) -> dict[str, Array]:
        """All of them, or none."""
        shapes = (saved.arrays[it].shape == state[it].shape for it in names)
        fits = saved.arrays.keys() >= set(names) and all(shapes)
        return {name: saved.arrays[name] for name in names if fits}

    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in parameters))
    arrays = {it: fitting([name for name in state if name.startswith(f"{it}.")]) for it in layers}
    if not (kept := [layer for layer in layers if arrays[layer]]):
        raise QfleetError(
            f"no layer of {source}, which has {saved.spaces}, fits this run's network"
        )
    found = {name: array for layer in kept for name, array in arrays[layer].items()}
    for layer, owners in (layers[0], INPUT_STATE), (layers[-1], VALUE_STATE):
        if layer in kept:
            found |= fitting([name for name in state if name.partition(".")[0] in owners])
    new = ", ".join(layer for layer in layers if layer not in kept) or "none"
    summary = f"From {source} at step {saved.steps:,}, it keeps the layers {', '.join(kept)}"
    return FirstWeights(found, f"{summary}. New: {new}.")
