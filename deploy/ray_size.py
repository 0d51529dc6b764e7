"""The size of a user's own Ray cluster."""

import ray

from .keeper_process import connect


def count_cpus(address: str) -> int:
    connect(address)
    try:
        return int(ray.cluster_resources().get("CPU", 0))
    finally:
        ray.shutdown()
