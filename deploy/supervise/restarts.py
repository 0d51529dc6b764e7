"""Starting things again, but not for ever."""

import logging
import math
import signal
import time
from collections.abc import Callable

from qfleet.core.errors import QfleetError
from qfleet.deploy.processes import AGAIN, RAISED, REFUSED, Child

MOST_ERRORS = 3
MOST_FRUITLESS_DEATHS = 10
_SECONDS_TO_FORGIVE = 3600

logger = logging.getLogger(__name__)


class Strikes:
    """Reports each failure of one thing, and ends the run when they repeat.

    Being killed is normal on a machine that gets pre-empted, and simulators fail now and then, so
    failures count only while the run gains nothing between them.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._errors = self._deaths = self._progress = self._progress_at_error = 0
        self._last_error = self._last_death = -math.inf

    def raised(self, traceback: str, progress: int) -> None:
        is_repeat = progress == self._progress_at_error and _is_recent(self._last_error)
        self._errors = self._errors + 1 if is_repeat else 1
        self._last_error, self._progress_at_error = time.monotonic(), progress
        if self._errors >= MOST_ERRORS:
            raise QfleetError(f"{self._name} failed {self._errors} times:\n{traceback.strip()}")
        logger.warning("Restarting %s: %s", self._name, traceback.strip().splitlines()[-1])

    def died(self, cause: str, progress: int, details: str = "") -> None:
        is_repeat = progress == self._progress and _is_recent(self._last_death)
        self._deaths = self._deaths + 1 if is_repeat else 1
        self._last_death, self._progress = time.monotonic(), progress
        if self._deaths >= MOST_FRUITLESS_DEATHS:
            raise QfleetError(
                f"{self._name} was lost {self._deaths} times with no progress between; "
                f"last time {cause}\n{details}".strip()
            )
        logger.warning("Restarting %s: %s", self._name, cause)


class Service:
    """A child process that is started again when it dies."""

    def __init__(
        self,
        name: str,
        start: Callable[[], Child],
        progress: Callable[[], int],
        is_shown: bool = False,
    ) -> None:
        self._start = start
        self._progress = progress
        self._is_shown = is_shown
        self._strikes = Strikes(name)
        self._last_output = ""
        self.child = start()

    def poll(self) -> int | None:
        """Pass on its output, and return its exit code if it has ended. A refusal is raised."""
        code = self.child.process.poll()
        if output := self.child.new_output():
            self._last_output = output
            if self._is_shown:
                logger.warning("%s", output)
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


def _is_recent(moment: float) -> bool:
    return time.monotonic() - moment < _SECONDS_TO_FORGIVE
