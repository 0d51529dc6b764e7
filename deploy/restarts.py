"""The one restart policy: things are started again, but not for ever."""

import logging
import math
import signal
import time
from collections.abc import Callable

from qfleet.core import QfleetError

from .processes import AGAIN, RAISED, REFUSED, Child

MOST_ERRORS = 3
MOST_DEATHS = 10
_SECONDS_TO_FORGIVE = 3600

logger = logging.getLogger(__name__)


class Strikes:
    """Reports each failure of one thing, and gives up when they repeat.

    Being killed is normal on a machine that gets pre-empted, and simulators fail now and then, so
    failures count only while the run gains nothing between them.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        # For errors and for deaths: how many have come in a row, and the last's progress and time.
        self._rows: dict[int, tuple[int, int, float]] = {}

    def raised(self, traceback: str, progress: int) -> None:
        self._strike(MOST_ERRORS, progress, traceback.strip().splitlines()[-1], traceback)

    def died(self, cause: str, progress: int, details: str = "") -> None:
        self._strike(MOST_DEATHS, progress, cause, f"last time {cause}\n{details}")

    def _strike(self, most: int, progress: int, cause: str, details: str) -> None:
        count, last_progress, last_time = self._rows.get(most, (0, 0, -math.inf))
        is_repeat = progress == last_progress and time.monotonic() - last_time < _SECONDS_TO_FORGIVE
        count = count + 1 if is_repeat else 1
        self._rows[most] = count, progress, time.monotonic()
        if count >= most:
            raise QfleetError(
                f"{self._name} failed {most} times with no progress between:\n{details.strip()}"
            )
        logger.warning("Restarting %s: %s", self._name, cause)


class Service:
    """A child process that is started again when it dies."""

    def __init__(
        self,
        name: str,
        start: Callable[[], Child],
        progress: Callable[[], int],
        on_output: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._start, self._progress, self._on_output = start, progress, on_output
        self._strikes, self._last_output = Strikes(name), ""
        self.child = start()

    def poll(self) -> int | None:
        """Pass on its output, and return its exit code if it has ended. A refusal is raised."""
        code = self.child.process.poll()
        if output := self.child.new_output():
            self._last_output = output
            self._on_output(output)
        if code == REFUSED:
            raise QfleetError(self.child.last_words)
        return code

    def keep_alive(self) -> None:
        if (code := self.poll()) is not None:
            self.restart(code)

    def restart(self, code: int) -> None:
        self.child.close()
        if code == RAISED:
            self._strikes.raised(self.child.last_words, self._progress())
        elif code != AGAIN:
            self._strikes.died(describe_exit(code), self._progress(), self._last_output)
        self.child = self._start()

    def close(self) -> None:
        self.child.close()


def describe_exit(code: int) -> str:
    if code < 0:
        return f"it ended with signal {-code} ({signal.strsignal(-code)})"
    return f"it ended with exit code {code}"
