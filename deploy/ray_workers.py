"""Keeps the wanted Ray actors alive. Import it only inside `private_ray`."""

import os
import time
from collections import defaultdict, deque
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from ..agent.errors import QfleetError
from ..agent.settings import Settings
from ..replay.connection import Address
from ..replay.control import Control
from .loops import run_until_done

EVALUATOR_SLOT = -1
_FAILURES_THAT_END_A_RUN = 3
_FAILURE_WINDOW_SECONDS = 120


class Worker:
    def run(self, settings: Settings, num_actions: int, address: Address, slot: int) -> None:
        import torch

        from ..actors.actor import Actor
        from ..actors.evaluation import Evaluator

        torch.set_num_threads(1)
        if slot == EVALUATOR_SLOT:
            os.nice(5)
            run_until_done(Evaluator(settings, num_actions, address))
        else:
            run_until_done(Actor(settings, num_actions, address, slot))


class RayWorkers:
    def __init__(self, settings: Settings, num_actions: int, address: Address) -> None:
        self._arguments = settings, num_actions, address
        self._control = Control(address)
        self._worker_class: Any = ray.remote(num_cpus=0)(Worker)
        self._running: dict[int, tuple[Any, Any]] = {}
        self._failure_times: dict[int, deque[float]] = defaultdict(
            lambda: deque(maxlen=_FAILURES_THAT_END_A_RUN)
        )

    def keep(self, slots: list[int]) -> None:
        """Start the missing workers. Those no longer wanted finish by themselves, on orders."""
        slot_of_call = {call: slot for slot, (_, call) in self._running.items()}
        ended, _ = ray.wait(list(slot_of_call), num_returns=len(slot_of_call) or 1, timeout=0)
        for call in ended:
            self._retire(slot_of_call[call], is_wanted=slot_of_call[call] in slots)
        for slot in slots:
            if slot not in self._running:
                worker = self._worker_class.remote()
                self._running[slot] = worker, worker.run.remote(*self._arguments, slot)

    def _retire(self, slot: int, is_wanted: bool) -> None:
        worker, call = self._running.pop(slot)
        self._control.forget_actor(slot)
        try:
            ray.get(call)
        except RayError as error:
            if is_wanted:
                self._note_failure(slot, error)
        finally:
            ray.kill(worker)

    def _note_failure(self, slot: int, error: RayError) -> None:
        times = self._failure_times[slot]
        times.append(time.monotonic())
        if len(times) == times.maxlen and times[-1] - times[0] < _FAILURE_WINDOW_SECONDS:
            name = "the evaluator" if slot == EVALUATOR_SLOT else f"actor {slot}"
            cause = error.traceback_str if isinstance(error, RayTaskError) else error
            raise QfleetError(f"{name} failed {len(times)} times in a row:\n{cause}")
