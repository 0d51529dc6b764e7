"""Rates that can be compared on a noisy machine."""

import time
from collections.abc import Callable, Mapping

_TURN_SECONDS = 1.0
_WARM_UP_CALLS = 5


def rates_by_turns(
    contenders: Mapping[str, Callable[[], int]],
    seconds: float,
    finish: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Each call returns the work that it did. `finish` waits for any that is still queued."""
    work, spent = dict.fromkeys(contenders, 0), dict.fromkeys(contenders, 0.0)
    for contender in contenders.values():
        for _ in range(_WARM_UP_CALLS):
            contender()
    finish()
    while min(spent.values()) < seconds:
        for name, contender in contenders.items():
            start = time.perf_counter()
            while time.perf_counter() - start < _TURN_SECONDS:
                work[name] += contender()
            finish()
            spent[name] += time.perf_counter() - start
    return {name: work[name] / spent[name] for name in contenders}
