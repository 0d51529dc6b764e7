"""Where the fleet's players have been, in the games that tell. For display only."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ..agent.arrays import Array


class Places:
    def __init__(self, state: Mapping[str, Array] | None = None) -> None:
        self._visits = Counter[tuple[int, ...]]()
        if state:
            places = map(tuple, state["places"].tolist())
            self._visits.update(dict(zip(places, state["visits"].tolist(), strict=True)))

    @property
    def rooms(self) -> set[int]:
        return {room for room, _, _ in self._visits}

    def __len__(self) -> int:
        return len(self._visits)

    def add(self, places: Array) -> None:
        """Each is (room, x, y)."""
        self._visits.update(map(tuple, places.tolist()))

    def get_state(self) -> dict[str, Array]:
        return {
            "places": np.array(list(self._visits), np.uint8).reshape(-1, 3),
            "visits": np.array(list(self._visits.values()), np.int64),
        }
