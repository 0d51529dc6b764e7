"""Stands between qfleet and a simulator, which may be slow and may fail."""

import logging
import time
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from typing import Literal

from qfleet.core import QfleetError
from qfleet.core.user_code import describe_error

MOST_FRUITLESS_ERRORS = 20
# The pause before another try, which gives a simulator's server time to come back.
_PAUSE_SECONDS_PER_ERROR = 0.05

logger = logging.getLogger(__name__)


def log_error(cause: str) -> None:
    logger.warning("An episode was lost, and its environment is made anew: %s", cause)


class Guard:
    """`before_call` is told whether the call is a start, and the longest that others have taken.

    The first call of each kind counts as a start, since nothing says yet how long it should take.
    """

    def __init__(
        self,
        before_call: Callable[[bool, float], None] = lambda *_: None,
        on_error: Callable[[str], None] = log_error,
    ) -> None:
        self._before_call, self._on_error = before_call, on_error
        self._timed_kinds: set[str] = set()
        self._longest_seconds = 0.0
        self._fruitless_errors = 0

    def call[Result](
        self,
        kind: Literal["make", "reset", "step"],
        function: Callable[..., Result],
        *arguments: object,
    ) -> Result | None:
        """None if it fails."""
        self._before_call(kind not in self._timed_kinds, self._longest_seconds)
        started = time.monotonic()
        try:
            result = function(*arguments)
        except BdbQuit:
            raise
        except Exception as error:
            self._note_error(error)
            return None
        if kind != "make":
            self._timed_kinds.add(kind)
            self._longest_seconds = max(self._longest_seconds, time.monotonic() - started)
        return result

    def note_progress(self) -> None:
        self._fruitless_errors = 0

    def _note_error(self, error: Exception) -> None:
        self._on_error(describe_error(error))
        time.sleep(_PAUSE_SECONDS_PER_ERROR * self._fruitless_errors)
        self._fruitless_errors += 1
        if self._fruitless_errors >= MOST_FRUITLESS_ERRORS:
            raise QfleetError(
                f"the environment failed {self._fruitless_errors} times with no progress between:\n"
                + "".join(traceback.format_exception(error)).strip()
            ) from None
