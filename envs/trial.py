"""Tries an environment out before a run depends on it."""

import time
from typing import NamedTuple

from ..agent.errors import QfleetError
from ..agent.settings import Settings
from ..agent.spaces import Spaces
from ..agent.user_code import blaming
from .adapter import Env
from .registry import find_spaces, is_gymnasium, make_env, twice_if_needed


class Findings(NamedTuple):
    spaces: Spaces
    start_seconds: float
    """To make a copy and play its first step."""
    is_exclusive: bool
    """A second copy cannot exist beside the first."""


class Trial:
    """Holds the first copy, which picks the preset, until a second has been tried beside it."""

    def __init__(self) -> None:
        self._first: Env | None = None

    def first_copy(self, name: str) -> Env:
        if self._first is None:
            self._first = twice_if_needed(lambda: make_env(name))
        return self._first

    def findings(self, settings: Settings) -> Findings:
        if is_gymnasium(settings.env):
            self.first_copy(settings.env)
        started = time.monotonic()
        try:
            spaces, is_exclusive = find_spaces(settings), False
        except QfleetError:
            self.close()
            started = time.monotonic()
            spaces, is_exclusive = find_spaces(settings), True
        return Findings(spaces, time.monotonic() - started, is_exclusive)

    def close(self) -> None:
        first, self._first = self._first, None
        if first is not None:
            with blaming("closing the environment"):
                first.close()
