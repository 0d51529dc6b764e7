"""The callback seam."""

from collections.abc import Callable, Mapping
from typing import Any

from qfleet.core import Settings
from qfleet.core.run_folder import RunFolder
from qfleet.core.user_code import blaming, load_function

type Callback = Callable[[int, Mapping[str, float]], None]


def users_callbacks(settings: Settings, folder: RunFolder) -> list[Callback]:
    """A class is called with the run's settings and its folder's path."""
    if not (name := settings.callback):
        return []
    callback: Any = load_function(name)
    if isinstance(callback, type):
        with blaming(name):
            callback = callback(settings, folder.path)
    return [blaming(name)(callback)]
