"""A thread for work that the update should not wait for."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class Background:
    """Does its jobs in order. A job's error is raised by `is_idle` or `wait`."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._jobs: deque[Future[Any]] = deque()

    def start[Result](self, job: Callable[..., Result], *arguments: object) -> Future[Result]:
        self._jobs.append(future := self._thread.submit(job, *arguments))
        return future

    def is_idle(self) -> bool:
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()
        return not self._jobs

    def wait(self) -> None:
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
