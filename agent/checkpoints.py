"""A checkpoint is one safetensors file: groups of arrays, and a JSON description."""

import json
import logging
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from .arrays import Array
from .config import check_resumable, fixed_values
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
    header = {"format_version": FORMAT_VERSION, "settings": fixed_values(folder.read_settings())}
    description = json.dumps(header | checkpoint.description)
    write_atomically(
        folder.checkpoints / f"{number:06d}.safetensors",
        safetensors.numpy.save(arrays, {"qfleet": description}),
    )
    for path in earlier[KEPT - 1 :]:
        path.unlink()


def load_checkpoint(folder: RunFolder, groups: Container[str] | None = None) -> Checkpoint | None:
    """The newest checkpoint that can be read, or None if the run has never saved one."""
    paths = folder.checkpoints_newest_first()
    for path in paths:
        try:
            checkpoint = _read(path, groups)
        except safetensors.SafetensorError as error:
            logger.warning("%s is damaged (%s)", path, error)
        else:
            # Someone may have edited config.toml since.
            check_resumable(checkpoint.description["settings"], folder.read_settings())
            return checkpoint
    if paths:
        raise QfleetError(f"every checkpoint in {folder.checkpoints} is damaged")
    return None


def _read(path: Path, wanted: Container[str] | None) -> Checkpoint:
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads((file.metadata() or {}).get("qfleet", "{}"))
        check_format(description.get("format_version"), path)
        for key in file.keys():  # noqa: SIM118 (it is not a dict)
            group, name = key.split("/", 1)
            if wanted is None or group in wanted:
                groups[group][name] = file.get_tensor(key)
    return Checkpoint(description, groups)
