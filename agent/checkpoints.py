"""A checkpoint is one safetensors file: groups of arrays, and a JSON description."""

import json
import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .arrays import Array
from .errors import QfleetError
from .run_folder import FORMAT_VERSION, RunFolder, check_format, write_atomically

KEPT = 2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    description: dict[str, Any]
    groups: dict[str, dict[str, Array]]


def save_checkpoint(folder: RunFolder, checkpoint: Checkpoint) -> None:
    folder.checkpoints.mkdir(exist_ok=True)
    earlier = folder.checkpoints_newest_first()
    number = int(earlier[0].stem) + 1 if earlier else 0
    arrays = {
        f"{group}/{name}": np.require(array, requirements="C")
        for group, members in checkpoint.groups.items()
        for name, array in members.items()
    }
    description = json.dumps({"format_version": FORMAT_VERSION, **checkpoint.description})
    write_atomically(
        folder.checkpoints / f"{number:06d}.safetensors",
        safetensors.numpy.save(arrays, {"qfleet": description}),
    )
    for path in earlier[KEPT - 1 :]:
        path.unlink()


def load_checkpoint(folder: RunFolder, only_group: str = "") -> Checkpoint | None:
    """The newest checkpoint that can be read, or None if the run has never saved one."""
    paths = folder.checkpoints_newest_first()
    for path in paths:
        try:
            return _read(path, only_group)
        except safetensors.SafetensorError as error:
            logger.warning("%s is damaged (%s)", path, error)
    if paths:
        raise QfleetError(f"every checkpoint in {folder.checkpoints} is damaged")
    return None


def _read(path: Path, only_group: str) -> Checkpoint:
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads((file.metadata() or {}).get("qfleet", "{}"))
        check_format(description.get("format_version"), path)
        for key in file.keys():  # noqa: SIM118 (it is not a dict)
            group, name = key.split("/", 1)
            if only_group in ("", group):
                groups[group][name] = file.get_tensor(key)
    return Checkpoint(description, groups)
