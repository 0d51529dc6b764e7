"""What every process agrees on: settings, presets, Q-networks and the saved policy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .policy import Policy, load_policy

__all__ = ["Policy", "load_policy"]


def __getattr__(name: str) -> object:
    # Importing PyTorch takes seconds, which `qfleet status` and `--help` should not pay.
    if name not in __all__:
        raise AttributeError(name)
    from . import policy

    return getattr(policy, name)
