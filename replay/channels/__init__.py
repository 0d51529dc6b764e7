"""All that passes through Redis."""

from .connection import OUTAGES, Address, RedisError
from .control import Control
from .store import SegmentStore
from .weights import WeightsChannel

__all__ = ["OUTAGES", "Address", "Control", "RedisError", "SegmentStore", "WeightsChannel"]
