"""Gets the next batch ready on a second thread while the current one is trained on."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from ..agent.arrays import Array
from ..agent.schedules import random_shifts
from ..agent.settings import LearnerSettings
from ..replay.index import Draw, ReplayIndex
from ..replay.sampler import fetch_batch
from ..replay.store import SegmentStore
from .dqn import DQN, Prepared


class Prefetcher:
    """Draws happen on the caller's thread, so the batches do not depend on timing."""

    def __init__(
        self,
        index: ReplayIndex,
        store: SegmentStore,
        dqn: DQN,
        settings: LearnerSettings,
        rng: np.random.Generator,
    ) -> None:
        self._index = index
        self._store = store
        self._dqn = dqn
        self._settings = settings
        self._rng = rng
        self._thread = ThreadPoolExecutor(1, "prefetch")
        self._pending: Future[tuple[Array, Prepared]] | None = None

    def next(self, steps: int) -> tuple[Array, Prepared]:
        """A batch, with the numbers of its transitions."""
        ready = (self._pending or self._start(steps)).result()
        self._pending = self._start(steps)
        return ready

    def settle(self) -> None:
        """Wait until the thread has let go of the frames and the target network."""
        if self._pending:
            wait([self._pending])

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _start(self, steps: int) -> Future[tuple[Array, Prepared]]:
        draw = self._index.draw(self._settings.batch_size, self._rng)
        return self._thread.submit(
            self._load, draw, random_shifts(self._settings, steps, self._rng)
        )

    def _load(self, draw: Draw, shifts: Array) -> tuple[Array, Prepared]:
        return draw.numbers, self._dqn.prepare(fetch_batch(self._store, draw), shifts)
