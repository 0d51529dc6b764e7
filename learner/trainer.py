"""Keeps the device busy: the next batch is loaded, and results are read, beside the update."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from qfleet.core import Array
from qfleet.core.schedules import learning_rate, random_shifts
from qfleet.exploration.rules import ReplayRules
from qfleet.replay.index import ReplayIndex
from qfleet.replay.transitions import Draw

from .device.batches import BatchLoader, RawBatch
from .device.steps import make_step
from .device.transfers import Download
from .dqn import DQN, finite_arrays
from .losses.batch import READINGS
from .metrics.probes import probe

# How many updates Python may queue before it reads one's result. Priorities lag by as many.
UPDATES_IN_FLIGHT = {"cpu": 0, "cuda": 4}
_INPUT_FIT_SAMPLES = 1024
_SAMPLING_SEEDS = 3


class Trainer:
    """Draws happen on the caller's thread, so the batches do not depend on timing."""

    def __init__(
        self,
        dqn: DQN,
        index: ReplayIndex,
        loader: BatchLoader,
        rules: ReplayRules,
        on_scalars: Callable[[dict[str, float]], None],
        may_capture: bool = True,
    ) -> None:
        self._dqn, self._settings = dqn, dqn.settings.learner
        self._index, self._loader, self._rules = index, loader, rules
        self._on_scalars = on_scalars
        self._step = make_step(dqn, may_capture)
        self._rng = np.random.default_rng([dqn.settings.seed, _SAMPLING_SEEDS, dqn.updates])
        self._thread = ThreadPoolExecutor(1, "prefetch")
        self._next: Future[tuple[Array, Any]] | None = None
        self._latest: tuple[Draw, RawBatch] | None = None
        self._in_flight: deque[tuple[Array, Download]] = deque()

    def update(self, steps: int) -> None:
        dqn = self._dqn
        if dqn.updates == 0:
            sample = self._index.draw(_INPUT_FIT_SAMPLES, self._rng, steps)
            no_shifts = np.zeros((_INPUT_FIT_SAMPLES, 2), int)
            dqn.fit(self._loader.load(sample, no_shifts))
        numbers, staged = (self._next or self._prefetch(steps)).result()
        dqn.resample_noise(self._rng)
        self._next = self._prefetch(steps)
        dqn.begin_update(learning_rate(self._settings, steps))
        self._in_flight.append((numbers, Download(self._step.run(staged), dqn.device)))
        self.read_results(leave=UPDATES_IN_FLIGHT[dqn.device.type])
        if (every := self._settings.target_sync_updates) and dqn.updates % every == 0:
            self.settle()
            dqn.sync_target()

    def read_results(self, leave: int = 0) -> None:
        while len(self._in_flight) > leave:
            numbers, readings = self._in_flight.popleft()
            arrays = finite_arrays(readings, READINGS)
            self._index.update_priorities(numbers, arrays.pop("priorities"))
            self._on_scalars({name: float(value) for name, value in arrays.items()})

    def diagnostics(self) -> dict[str, float]:
        """Of the latest batch. It draws nothing, so looking changes no run."""
        if not (latest := self._latest):
            return {}
        age = {"diagnostics/sample_age_steps": latest[0].ages.mean() * len(self._index)}
        return age | probe(self._dqn.averaged, latest[1])

    def settle(self) -> None:
        """Wait until the prefetch thread has let go of the frames and the target network."""
        if self._next:
            wait([self._next])

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _prefetch(self, steps: int) -> Future[tuple[Array, Any]]:
        draw = self._index.draw(self._settings.batch_size, self._rng, steps)
        shifts = random_shifts(self._settings, steps, self._rng)
        shifts *= self._rules.may_shift(draw)[:, None]
        return self._thread.submit(self._stage, draw, shifts)

    def _stage(self, draw: Draw, shifts: Array) -> tuple[Array, Any]:
        self._latest = draw, (batch := self._loader.load(draw, shifts))
        return draw.numbers, self._step.stage(batch)
