"""Tries an environment out before a run depends on it."""

import time
from contextlib import suppress
from typing import NamedTuple

from qfleet.core import QfleetError, Settings, Spaces
from qfleet.core.user_code import blaming

from .adapter import Adapter, Env
from .registry import find_spaces, is_atari, make_env, play_a_step, twice_if_needed


class Findings(NamedTuple):
    spaces: Spaces
    start_seconds: float
    """To make a copy and play its first step."""
    step_seconds: float
    is_exclusive: bool
    """A second copy cannot work beside the first."""


class Trial:
    """Holds the first copy, which picks the preset, until a second has been tried beside it."""

    def __init__(self) -> None:
        self._first: Env | None = None

    def first_copy(self, settings: Settings) -> Env:
        if self._first is None:
            self._first = twice_if_needed(lambda: make_env(settings))
        return self._first

    def findings(self, settings: Settings) -> Findings:
        is_simulator = not is_atari(settings.env)
        if is_simulator and (found := self.copies_coexist(settings)):
            return found
        started, spaces = time.monotonic(), find_spaces(settings)
        return Findings(spaces, time.monotonic() - started, 0, is_exclusive=is_simulator)

    def copies_coexist(self, settings: Settings) -> Findings | None:
        """None if the second copy fails, or breaks the first."""
        with suppress(QfleetError):
            return twice_if_needed(lambda: self._try_second_copy(settings))
        return None

    def close(self) -> None:
        first, self._first = self._first, None
        if first is not None:
            with blaming("closing the environment"):
                first.close()

    def _try_second_copy(self, settings: Settings) -> Findings:
        try:
            with blaming(settings.env):
                (first := Adapter(self.first_copy(settings), settings)).reset(seed=0)
                started, spaces = time.monotonic(), play_a_step(settings)
                played = time.monotonic()
                first.try_a_step()
            return Findings(spaces, played - started, time.monotonic() - played, is_exclusive=False)
        finally:
            self.close()
