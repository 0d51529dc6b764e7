"""Reads `episodes.csv`, also after a spreadsheet has sorted it, added to it or saved it again."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import Damaged, QfleetError
from .spaces import Array

COLUMNS = {
    "step": int,
    "seconds": float,
    "actor": int,
    "score": float,
    "length": int,
    "novelty_weight": float,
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


def read_episodes(path: Path) -> EpisodeTable:
    # A user's own columns keep their bytes, in whatever encoding they are.
    text = path.read_text("utf-8-sig", errors="surrogateescape") if path.exists() else ""
    header, *lines = (text or ",".join(COLUMNS)).split("\n")
    names = _names(header)
    if missing := [name for name in COLUMNS if name not in names]:
        raise QfleetError(
            f"{path} has no column {missing[0]!r}; it needs its first line, commas between its "
            "columns, points in its numbers, and UTF-8"
        )
    places = [names.index(name) for name in COLUMNS]
    # A live run may be in the middle of the last line, and a power cut may have left it so.
    if lines and not "".join(lines[-1].split(",")[max(places) :]):
        lines.pop()
    lines = [line for line in lines if line.strip(', "')]
    rows = np.zeros(len(lines), list(COLUMNS.items()))
    if lines:
        try:
            numbers = np.loadtxt(lines, delimiter=",", quotechar='"', usecols=places, ndmin=2)
        except ValueError as error:
            raise Damaged(path, error) from None
        for name, column in zip(COLUMNS, numbers.T, strict=True):
            rows[name] = column
    order = rows["step"].argsort(kind="stable")
    return EpisodeTable(header, [lines[i] for i in order], rows[order])


def _names(header: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([header]), [])]
