"""`episodes.csv`: a row for every finished training game."""

import os
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any

from ..agent.run_folder import EPISODE_COLUMNS
from ..replay.log import Record
from ..replay.segment import Segment

_HEADER = ",".join(EPISODE_COLUMNS).encode() + b"\n"
_RECENT_GAMES = 10


class Episodes:
    def __init__(self, path: Path, state: dict[str, Any] | None = None) -> None:
        """Rows written after `state` was taken are dropped; the log brings them back."""
        state = state or {"bytes": 0, "count": 0, "recent_scores": []}
        self.count: int = state["count"]
        self._recent_scores = deque[float](state["recent_scores"], _RECENT_GAMES)
        # A received run folder must not be able to point this write at another file.
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
        self._file = os.fdopen(os.open(path, flags, 0o666), "wb", buffering=0)
        self._file.seek(min(state["bytes"], path.stat().st_size))
        self._file.truncate()
        if self._file.tell() == 0:
            self._file.write(_HEADER)

    @property
    def recent_score(self) -> float | None:
        """The mean of the last few games that were played for score alone."""
        return fmean(self._recent_scores) if self._recent_scores else None

    def add(self, record: Record, segment: Segment) -> None:
        self.count += 1
        if segment.novelty_weight == 0:
            self._recent_scores.append(segment.episode_score)
        row = (
            f"{record.steps},{record.seconds:.1f},{segment.actor_slot},"
            f"{segment.episode_score:.15g},{segment.episode_steps},{segment.novelty_weight:g}\n"
        )
        self._file.write(row.encode())

    def get_state(self) -> dict[str, Any]:
        os.fsync(self._file.fileno())
        recent = list(self._recent_scores)
        return {"bytes": self._file.tell(), "count": self.count, "recent_scores": recent}

    def close(self) -> None:
        self._file.close()
