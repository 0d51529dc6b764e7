"""What this machine has room for."""

import atexit
import gc
import os
import sys
from pathlib import Path

import psutil

from .settings import Settings

ACTOR_BYTES = 400 * 10**6
_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quotas = [int(quota) // int(period) for quota, period in _cgroup_limits("cpu.max")]
    return max(1, min([count, *quotas]))


def collect_garbage_less_often() -> None:
    """Python's collector would walk PyTorch's modules for seconds, at import and at exit."""
    gc.set_threshold(20_000)
    # Triton, which an optimiser imports, would report its frozen objects as pages of leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def memory_bytes() -> int:
    limits = [int(limit) for (limit,) in _cgroup_limits("memory.max")]
    return min([psutil.virtual_memory().total, *limits])


def available_bytes() -> int:
    return min(memory_bytes(), psutil.virtual_memory().available)


def replay_byte_limit(settings: Settings, redis_limit_bytes: int | None) -> int:
    return settings.replay.max_bytes or (redis_limit_bytes or memory_bytes()) // 2


def _cgroup_limits(name: str) -> list[list[str]]:
    """The limits that a container or batch scheduler has put on this process, under cgroup v2."""
    membership = Path("/proc/self/cgroup")
    if not membership.exists():
        return []
    group = Path(membership.read_text().splitlines()[-1].partition("::/")[2])
    files = [_CGROUP / ancestor / name for ancestor in (group, *group.parents)]
    limits = [file.read_text().split() for file in files if file.exists()]
    return [limit for limit in limits if limit[0] != "max"]
