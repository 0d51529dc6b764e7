"""How long a simulator may take before it counts as hung."""

from .job import Launch

SECONDS_OF_SILENCE = 30
SECONDS_TO_START = 180
# On top of those, it may take this many times as long as it has before.
_TIMES_THE_LONGEST = 2


def patience_seconds(launch: Launch, is_starting: bool, longest_call_seconds: float) -> float:
    if is_starting:
        return SECONDS_TO_START + _TIMES_THE_LONGEST * max(
            launch.start_seconds, longest_call_seconds
        )
    return SECONDS_OF_SILENCE + _TIMES_THE_LONGEST * longest_call_seconds
