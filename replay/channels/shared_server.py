"""Using a Redis that belongs to the user, and may hold other people's keys."""

import logging
from contextlib import suppress

import redis

from qfleet.core import QfleetError

from .connection import Address

logger = logging.getLogger(__name__)


def check_server(address: Address, needed_bytes: int) -> None:
    try:
        client = address.connect()
        info = client.info()
    except redis.AuthenticationError:
        problem = "refused the password" if address.password else "wants a password"
        raise QfleetError(
            f"Redis at {address.url} {problem}; give it in QFLEET_REDIS_PASSWORD, "
            "or its file in QFLEET_REDIS_PASSWORD_FILE"
        ) from None
    except (redis.RedisError, ValueError, TypeError) as error:
        raise QfleetError(f"cannot use Redis at {address.url}: {error}") from None
    if info.get("cluster_enabled") or "cluster" in (
        info.get("redis_mode"),
        info.get("server_mode"),
    ):
        raise QfleetError(
            f"Redis at {address.url} is in cluster mode, and qfleet needs all of a run's keys on "
            "one server; use one with cluster-enabled no"
        )
    # Hosted servers may leave the memory's fields out.
    most_bytes = info.get("maxmemory", 0)
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise QfleetError(
            f"Redis at {address.url} has maxmemory-policy {policy}, which would drop replay; "
            "it must be noeviction"
        )
    if 0 < most_bytes < needed_bytes:
        raise QfleetError(
            f"the replay would need {needed_bytes / 1e6:,.0f} MB, and Redis at {address.url} has "
            f"a maxmemory of {most_bytes / 1e6:,.0f} MB; lower replay.capacity"
        )
    with suppress(redis.ResponseError):  # Hosted servers hide CONFIG.
        if any(client.config_get("save").values()):
            logger.warning(
                "Redis at %s takes snapshots. qfleet does not need them, and one that fails "
                "blocks all writes; `CONFIG SET save ''` turns them off",
                address.url,
            )


def delete_own_keys(address: Address) -> None:
    client, cursor = address.connect(timeout_seconds=2), None
    while cursor != 0:
        cursor, keys = client.scan(cursor or 0, match=f"{address.prefix}*", count=1000)
        if keys:
            client.unlink(*keys)
