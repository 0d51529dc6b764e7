"""The way to a run's Redis."""

from dataclasses import dataclass, field
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

RedisError = redis.RedisError


class DataLost(RedisError):  # noqa: N818
    """Redis answers, but something that the run put there is gone or damaged."""


# What a process waits out. Any other error, such as a server out of memory, will not mend itself.
OUTAGES = redis.ConnectionError, redis.TimeoutError, DataLost


@dataclass(frozen=True)
class Address:
    url: str
    password: str | None = field(default=None, repr=False)
    prefix: str = "qfleet:"

    def connect(self, timeout_seconds: float = 5) -> Any:
        """A client. It is untyped because redis-py's annotations mix its sync and async replies."""
        return redis.Redis.from_url(
            self.url,
            password=self.password,
            socket_timeout=timeout_seconds,
            socket_connect_timeout=timeout_seconds,
            retry=Retry(NoBackoff(), retries=0),
        )

    def is_up(self) -> bool:
        try:
            with self.connect(timeout_seconds=2) as client:
                return bool(client.ping())
        except OUTAGES:
            return False
