"""The failures that a user can mend."""

import difflib
from collections.abc import Iterable


class QfleetError(Exception):
    """An ordinary failure: the command line shows its message, and no traceback."""


def did_you_mean(word: str, names: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = difflib.get_close_matches(word, list(names), cutoff=cutoff)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""
