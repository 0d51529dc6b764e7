"""The replay's one history on disk: every segment taken in, in order, in rolling files."""

import logging
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from qfleet.core import Array

_FILE_BYTES = 16 * 2**20
_FRAME = struct.Struct("<II")  # the length of a record, and its CRC-32
_HEADER = struct.Struct("<QQdH")

logger = logging.getLogger(__name__)


class Record(NamedTuple):
    serial: int
    """The segment's place in the run, from 0."""
    steps: int
    """The run's steps, this segment's included."""
    seconds: float
    bonuses: Array
    encoded_segment: bytes


class SegmentLog:
    def __init__(self, folder: Path, file_bytes: int = _FILE_BYTES) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._file_bytes = file_bytes
        self._file: BinaryIO | None = None

    def append(self, record: Record) -> None:
        # Each process starts a file of its own, so nothing ever follows a torn record.
        if self._file is None or self._file.tell() >= self._file_bytes:
            self.close()
            path = self._folder / f"{record.serial:012d}.log"
            path.unlink(missing_ok=True)
            self._file = path.open("xb")
        body = (
            _HEADER.pack(record.serial, record.steps, record.seconds, len(record.bonuses))
            + record.bonuses.astype("<f4").tobytes()
            + record.encoded_segment
        )
        self._file.write(_FRAME.pack(len(body), zlib.crc32(body)) + body)
        self._file.flush()

    def records(self) -> Iterator[Record]:
        for path in self._paths():
            with suppress(FileNotFoundError):  # A live run may prune it while we read.
                yield from _read(path)

    def last_steps(self) -> int:
        """The run's steps at the last whole record."""
        for path in reversed(self._paths()):
            if steps := max((record.steps for record in _read(path, logging.DEBUG)), default=0):
                return steps
        return 0

    def prune(self, oldest_needed_serial: int) -> None:
        paths = self._paths()
        for path, following in pairwise(paths):
            if int(following.stem) <= oldest_needed_serial:
                path.unlink()

    def sync(self) -> None:
        if self._file is not None:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self.sync()
        if self._file is not None:
            self._file.close()
            self._file = None

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 12 + ".log"))


def _read(path: Path, level: int = logging.WARNING) -> Iterator[Record]:
    content = path.read_bytes()
    position = 0
    while position + _FRAME.size <= len(content):
        length, checksum = _FRAME.unpack_from(content, position)
        body = content[position + _FRAME.size : position + _FRAME.size + length]
        if not _HEADER.size <= length == len(body):
            logger.log(level, "%s is cut short at byte %d; the rest is left out", path, position)
            return
        if zlib.crc32(body) == checksum:
            serial, steps, seconds, count = _HEADER.unpack_from(body)
            bonuses = np.frombuffer(body, "<f4", count, _HEADER.size)
            yield Record(serial, steps, seconds, bonuses, body[_HEADER.size + bonuses.nbytes :])
        else:
            logger.log(level, "%s has a damaged segment at byte %d; it is left out", path, position)
        position += _FRAME.size + length
