"""The heartbeats that show that an actor or the evaluator is not hung."""

import itertools
import os
import socket

from ..agent.meters import BusyMeter, Timer
from ..replay.control import Control, Heartbeat


class Pulse:
    def __init__(self, control: Control, name: str) -> None:
        self._control = control
        self._name = name
        self._serials = itertools.count()
        self._timer = Timer(period_seconds=1, starts_due=True)
        self.busy = BusyMeter()
        self.steps_played = self.policy_lag_steps = 0

    def beat(self, slot: int | None = None, extra_seconds: float = 0) -> None:
        """Beat if it is time to, or to announce a piece of slow work."""
        if self._timer.is_due() or extra_seconds:
            heartbeat = Heartbeat(
                serial=next(self._serials),
                host=socket.gethostname(),
                pid=os.getpid(),
                slot=slot,
                busy_share=self.busy.share(),
                steps_played=self.steps_played,
                policy_lag_steps=self.policy_lag_steps,
                extra_seconds=extra_seconds,
            )
            self._control.beat(self._name, heartbeat)
