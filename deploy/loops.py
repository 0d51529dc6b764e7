"""Runs the actor, evaluator and learner loops, each in a process of its own."""

import time
from typing import Protocol

IDLE_SECONDS = 0.02


class Loop(Protocol):
    is_done: bool

    def tick(self) -> bool: ...


def run_until_done(loop: Loop) -> None:
    while not loop.is_done:
        if not loop.tick():
            time.sleep(IDLE_SECONDS)
