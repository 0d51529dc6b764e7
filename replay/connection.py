"""The way to a run's Redis."""

from dataclasses import dataclass
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

RedisError = redis.RedisError


@dataclass(frozen=True)
class Address:
    socket_path: str
    prefix: str = "qfleet:"

    def connect(self, timeout_seconds: float | None = None) -> Any:
        """A client. It is untyped because redis-py's annotations mix its sync and async replies."""
        return redis.Redis(
            unix_socket_path=self.socket_path,
            socket_timeout=timeout_seconds,
            retry=Retry(NoBackoff(), retries=1),
        )

    def is_up(self) -> bool:
        try:
            with self.connect(timeout_seconds=5) as client:
                return bool(client.ping())
        except RedisError:
            return False
