"""Runs the actor, evaluator and learner loops, and has them wait while Redis is away."""

import time
from typing import Protocol

from ..replay.connection import OUTAGES

IDLE_SECONDS = 0.02
_OUTAGE_SECONDS = 0.2


class Loop(Protocol):
    @property
    def is_done(self) -> bool: ...

    def tick(self) -> bool: ...


def tick(loop: Loop) -> bool:
    try:
        return loop.tick()
    except OUTAGES:
        time.sleep(_OUTAGE_SECONDS)
        return False


def run_until_done(loop: Loop) -> None:
    while not loop.is_done:
        if not tick(loop):
            time.sleep(IDLE_SECONDS)
