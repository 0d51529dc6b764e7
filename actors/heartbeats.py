"""The heartbeats that show that an actor or the evaluator is not hung."""

import os
import socket
from collections.abc import Callable

from qfleet.core.meters import BusyMeter, Timer
from qfleet.envs.guard import Guard
from qfleet.replay.channels import OUTAGES
from qfleet.replay.channels.control import Control, Heartbeat


class Heartbeats:
    """Beats between the calls of a simulator too, so that a slow one is not taken for hung.

    `on_slow_work` is called with each of those beats, and may raise to end the work.
    """

    def __init__(self, control: Control, name: str, on_slow_work: Callable[[], None]) -> None:
        self._control, self._name, self._on_slow_work = control, name, on_slow_work
        self._timer = Timer(period_seconds=1, starts_due=True)
        self._env_errors: list[str] = []
        self.guard = Guard(self._before_call, self._env_errors.append)
        self.busy = BusyMeter()
        self.news = Heartbeat(host=socket.gethostname(), pid=os.getpid())
        """What the next beat will say."""

    def beat(self, is_starting: bool = False) -> bool:
        """Beats if it is time to, or to announce a start. True if it did."""
        if not (self._timer.is_due() or is_starting > self.news.is_starting):
            return False
        self.news.serial += 1
        self.news.is_starting, self.news.busy_share = is_starting, self.busy.share()
        self._control.beat(self._name, self.news)
        self.send_env_errors()
        return True

    def send_env_errors(self) -> None:
        if self._env_errors:
            self._control.send(*self._env_errors)
            self._env_errors.clear()

    def end(self) -> None:
        self.send_env_errors()
        self._control.forget(self._name)

    def _before_call(self, is_starting: bool, longest_call_seconds: float) -> None:
        self.news.longest_call_seconds = longest_call_seconds
        try:
            if self.beat(is_starting):
                self._on_slow_work()
        except OUTAGES:  # The step that is under way must not be cut short.
            self._timer = Timer(period_seconds=1)
