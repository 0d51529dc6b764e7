"""Runs the actor, evaluator and learner loops, and has them wait while Redis is away."""

import time
from typing import Protocol

from qfleet.replay.channels import OUTAGES

IDLE_SECONDS = 0.02
_OUTAGE_SECONDS = 0.2
_LONGEST_SLEEP_SECONDS = 0.5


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
    worked_at = time.monotonic()
    while not loop.is_done:
        if tick(loop):
            worked_at = time.monotonic()
        else:
            # Hundreds of waiting actors would swamp Redis if they all kept asking.
            idle_seconds = time.monotonic() - worked_at
            time.sleep(min(IDLE_SECONDS + idle_seconds / 2, _LONGEST_SLEEP_SECONDS))
