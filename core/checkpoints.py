"""A checkpoint is one safetensors file: groups of arrays, and a JSON description."""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import zstandard

from .config import check_resumable, fixed_values
from .errors import Damaged, QfleetError
from .run_folder import RunFolder, check_format, write_atomically
from .spaces import Array, Spaces

FORMAT_VERSION = 1
KEPT = 2
# The count model is mostly zeros, and in a busy game would outweigh all the rest.
_PACKED_GROUP = "counts"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    description: dict[str, Any]
    groups: dict[str, dict[str, Array]]


def save_checkpoint(folder: RunFolder, checkpoint: Checkpoint) -> None:
    earlier = folder.checkpoints_newest_first()
    number = int(earlier[0].stem) + 1 if earlier else 0
    write_file(folder, folder.checkpoints / f"{number:06d}.safetensors", checkpoint)
    for path in earlier[KEPT - 1 :]:
        path.unlink()


def load_checkpoint(
    folder: RunFolder, groups: Container[str] | None = None, is_resume: bool = False
) -> Checkpoint | None:
    """The newest checkpoint that can be read, or None if the run has never saved one.

    A resume renames the damaged ones, so that none is kept in a good one's place.
    """
    paths = folder.checkpoints_newest_first()
    for place, path in enumerate(paths):
        try:
            checkpoint = read_file(folder, path, groups)
        except Damaged as error:
            logger.warning("%s; trying the one before", error)
        else:
            for damaged in paths[:place] if is_resume else ():
                damaged.replace(damaged.with_suffix(".damaged"))
            return checkpoint
    if paths:
        raise QfleetError(f"every checkpoint in {folder.checkpoints} is damaged")
    return None


def saved_spaces(folder: RunFolder) -> Spaces:
    if checkpoint := load_checkpoint(folder, groups=()):
        return Spaces.from_description(checkpoint.description)
    raise QfleetError(f"{folder.path} has no checkpoint yet")


def load_best(folder: RunFolder) -> Checkpoint | None:
    return read_file(folder, folder.best_policy) if folder.best_policy.exists() else None


class Policies:
    """A folder with a policy for each of some steps."""

    def __init__(self, folder: RunFolder, path: Path) -> None:
        self._folder, self._path = folder, path

    def steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self._path.glob("[0-9]" * 16 + ".safetensors"))

    def write(self, policy: Checkpoint) -> None:
        write_file(self._folder, self._file(policy.description["steps"]), policy)

    def read(self, steps: int) -> Checkpoint:
        return read_file(self._folder, self._file(steps))

    def remove(self, steps: int) -> None:
        self._file(steps).unlink(missing_ok=True)

    def _file(self, steps: int) -> Path:
        return self._path / f"{steps:016d}.safetensors"


def write_file(folder: RunFolder, path: Path, checkpoint: Checkpoint) -> None:
    groups = dict(checkpoint.groups)
    if _PACKED_GROUP in groups:
        packed = zstandard.compress(safetensors.numpy.save(groups[_PACKED_GROUP]), level=1)
        groups[_PACKED_GROUP] = {"zstd": np.frombuffer(packed, np.uint8)}
    arrays = {
        f"{group}/{name}": np.require(array, requirements="C")
        for group, members in groups.items()
        for name, array in members.items()
    }
    header = {
        "format_version": FORMAT_VERSION,
        "settings": fixed_values(folder.read_settings()),
        "crc32": {key: zlib.crc32(array.data) for key, array in arrays.items()},
    }
    description = json.dumps(checkpoint.description | header)
    metadata = {"qfleet": description, "crc32": str(zlib.crc32(description.encode()))}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_file(folder: RunFolder, path: Path, wanted: Container[str] | None = None) -> Checkpoint:
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = _description(file.metadata() or {}, path)
            for key, checksum in description["crc32"].items():
                group, name = key.split("/", 1)
                if wanted is None or group in wanted:
                    groups[group][name] = file.get_tensor(key)
                    if zlib.crc32(groups[group][name].data) != checksum:
                        raise Damaged(path, f"{key} has a wrong checksum")
    except safetensors.SafetensorError as error:
        raise Damaged(path, error) from None
    if _PACKED_GROUP in groups:
        unpacked = zstandard.decompress(groups[_PACKED_GROUP]["zstd"].data)
        groups[_PACKED_GROUP] = safetensors.numpy.load(unpacked)
    # Someone may have edited config.toml since.
    check_resumable(description["settings"], folder.read_settings())
    return Checkpoint(description, groups)


def _description(metadata: dict[str, str], path: Path) -> dict[str, Any]:
    text = metadata.get("qfleet", "")
    if metadata.get("crc32") != str(zlib.crc32(text.encode())):
        raise Damaged(path, "its description has a wrong checksum")
    description: dict[str, Any] = json.loads(text)
    check_format(description.get("format_version"), path, FORMAT_VERSION)
    return description
