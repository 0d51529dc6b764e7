"""Reads a run's CSV files, also after a spreadsheet has sorted, added to or saved them again."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import Damaged, QfleetError
from .spaces import Array

type Columns = dict[str, type]

TRAINING: Columns = {
    "step": int,
    "seconds": float,
    "actor": int,
    "score": float,
    "length": int,
    "novelty_weight": float,
}
EVALUATION: Columns = {
    "step": int,
    "seconds": float,
    "episode": int,
    "score": float,
    "length": int,
    "truncated": bool,
}


class EpisodeTable(NamedTuple):
    header: str
    lines: list[str]
    """In the order of their steps."""
    rows: Array
    """The same, as records."""

    @property
    def column_names(self) -> list[str]:
        return _names(self.header)


def to_line(cells: Mapping[str, object], column_names: list[str]) -> str:
    return ",".join(str(cells.get(name, "")) for name in column_names)


def encoded(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def read_episodes(path: Path, columns: Columns = TRAINING) -> EpisodeTable:
    # A user's own columns keep their bytes, in whatever encoding they are.
    text = path.read_text("utf-8-sig", errors="surrogateescape") if path.exists() else ""
    header, *lines = (text or ",".join(columns)).split("\n")
    names = _names(header)
    if missing := [name for name in columns if name not in names]:
        raise QfleetError(
            f"{path} has no column {missing[0]!r}; it needs its first line, commas between its "
            "columns, points in its numbers, and UTF-8"
        )
    places = [names.index(name) for name in columns]
    # A live run may be in the middle of the last line, and a power cut may have left it so.
    if lines and not "".join(lines[-1].split(",")[max(places) :]):
        lines.pop()
    lines = [line for line in lines if line.strip(', "')]
    rows = np.zeros(len(lines), list(columns.items()))
    if lines:
        try:
            numbers = np.loadtxt(lines, delimiter=",", quotechar='"', usecols=places, ndmin=2)
        except ValueError as error:
            raise Damaged(path, error) from None
        for name, column in zip(columns, numbers.T, strict=True):
            rows[name] = column
    order = rows["step"].argsort(kind="stable")
    return EpisodeTable(header, [lines[i] for i in order], rows[order])


def _names(header: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([header]), [])]
