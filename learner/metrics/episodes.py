"""Writes `episodes.csv`: a row for every finished training episode. None is ever thrown away."""

import os
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any, BinaryIO

from qfleet.core import Array
from qfleet.core.episode_table import encoded, read_episodes, to_line
from qfleet.core.run_folder import RunFolder, write_atomically
from qfleet.replay.log import Record
from qfleet.replay.segment import Segment

_RECENT_EPISODES = 10


class Episodes:
    def __init__(self, folder: RunFolder, state: dict[str, Any] | None = None) -> None:
        state = state or {"count": 0, "recent_scores": []}
        self.count: int = state["count"]
        self._recent_scores = deque[float](state["recent_scores"], _RECENT_EPISODES)
        self._folder = folder
        self._table = read_episodes(folder.episodes)
        self._column_names = self._table.column_names
        self._restored: list[str] = []
        self._file: BinaryIO | None = None

    @property
    def recent_score(self) -> float | None:
        """The mean of the last few episodes that were played for score alone."""
        return fmean(self._recent_scores) if self._recent_scores else None

    @property
    def earlier_rows(self) -> Array:
        """Those of the file, until it is opened."""
        return self._table.rows

    def open(self, steps: int) -> None:
        """Rows past the run's steps, which a power cut can leave, move to a file of their own."""
        header, lines, rows = self._table
        kept = int(rows["step"].searchsorted(steps, side="right"))
        if kept < len(lines):
            with _open_to_append(self._folder.rewound_episodes) as file:
                file.write(encoded([header][file.tell() :] + lines[kept:]))
                os.fsync(file.fileno())
        write_atomically(self._folder.episodes, encoded([header, *lines[:kept], *self._restored]))
        self._file = _open_to_append(self._folder.episodes)
        del self._table, self._restored

    def add(self, record: Record, segment: Segment, is_counted: bool = False) -> None:
        """Before `open`, only an episode that comes after the file's last row is written."""
        if not is_counted:
            self.count += 1
            self._recent_scores += [] if segment.tag else [segment.episode_score]
        if self._file:
            self._file.write(encoded([self._line(record, segment)]))
        elif record.steps > self._table.rows["step"][-1:].sum():
            self._restored.append(self._line(record, segment))

    def get_state(self) -> dict[str, Any]:
        if self._file:
            os.fsync(self._file.fileno())
        return {"count": self.count, "recent_scores": list(self._recent_scores)}

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _line(self, record: Record, segment: Segment) -> str:
        cells = {
            "step": f"{record.steps}",
            "seconds": f"{record.seconds:.1f}",
            "actor": f"{segment.actor_slot}",
            "score": f"{segment.episode_score:.15g}",
            "length": f"{segment.episode_steps}",
            "novelty_weight": f"{segment.tag:g}",
        }
        return to_line(cells, self._column_names)


def _open_to_append(path: Path) -> BinaryIO:
    # A received run folder must not be able to point this write at another file.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    return os.fdopen(os.open(path, flags, 0o666), "ab", buffering=0)
