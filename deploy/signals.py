"""Ctrl-C, SIGTERM and SIGHUP, as a request to stop in order."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from qfleet.core.errors import Interrupted


class StopSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._interrupts = False
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            # Under nohup, a closed terminal must not stop the run.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    @property
    def exit_code(self) -> int:
        return 128 + self.received if self.received else 0

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """For work that has nothing to save, and so need not be waited for."""
        self._interrupts = True
        try:
            if self.received:
                raise Interrupted
            yield
        finally:
            self._interrupts = False

    def _note(self, number: int, _: object) -> None:
        self.received = number
        if self._interrupts:
            self._interrupts = False  # A second signal must not cut the cleaning up short.
            raise Interrupted
