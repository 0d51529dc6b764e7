"""Ctrl-C, SIGTERM and SIGHUP, as a request to stop in order."""

import signal


class StopSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            # Under nohup, a closed terminal must not stop the run.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    @property
    def exit_code(self) -> int:
        return 128 + self.received if self.received else 0

    def _note(self, number: int, _: object) -> None:
        self.received = number
