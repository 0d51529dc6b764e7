"""The failures that a user can mend."""

import difflib
from collections.abc import Iterable


class QfleetError(Exception):
    """An ordinary failure: the command line shows its message, and no traceback."""


class Damaged(QfleetError):  # noqa: N818
    def __init__(self, what: object, how: object) -> None:
        super().__init__(f"{what} is damaged ({how})")


class Interrupted(BaseException):
    """Ends slow work that is no longer wanted. No handler of errors takes it for one."""


def did_you_mean(word: str, names: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = difflib.get_close_matches(word, list(names), cutoff=cutoff)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""
