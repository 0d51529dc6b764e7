"""Rates over the last few seconds."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

WINDOW_SECONDS = 10.0


class RateMeter:
    """How fast a running total grows."""

    def __init__(self, total: float = 0.0) -> None:
        self._readings = deque([(time.monotonic(), total)])

    def per_second(self, total: float) -> float:
        now = time.monotonic()
        while len(self._readings) > 1 and self._readings[1][0] < now - WINDOW_SECONDS:
            self._readings.popleft()
        then, total_then = self._readings[0]
        self._readings.append((now, total))
        return (total - total_then) / max(now - then, 1e-3)


class BusyMeter:
    """The share of time spent working rather than waiting."""

    def __init__(self) -> None:
        self._busy_seconds = 0.0
        self._rate = RateMeter()

    @contextmanager
    def working(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._busy_seconds += time.monotonic() - start

    def share(self) -> float:
        return self._rate.per_second(self._busy_seconds)


class Timer:
    def __init__(self, period_seconds: float, starts_due: bool = False) -> None:
        self.period_seconds = period_seconds
        self._last = time.monotonic() - period_seconds * starts_due

    def is_due(self) -> bool:
        """True once a period."""
        if (now := time.monotonic()) - self._last < self.period_seconds:
            return False
        self._last = now
        return True
