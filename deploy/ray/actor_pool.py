"""Keeps the wanted Ray actors alive, and gives each its slot."""

import os
import secrets
import socket
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
from pydantic import TypeAdapter
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from qfleet.core.meters import Timer
from qfleet.core.status import Status, saved_status
from qfleet.deploy.launch import Launch
from qfleet.deploy.processes import end_workers
from qfleet.deploy.restarts import Strikes
from qfleet.replay.channels import SegmentStore
from qfleet.replay.channels.control import Control, Heartbeat

from .handshake import own_versions
from .worker import Worker


@dataclass
class _Running:
    handle: Any
    call: Any
    name: str
    role: str
    beat: Heartbeat | None = None
    silent_seconds: float = 0.0

    def is_hung(self, beat: Heartbeat | None, seconds: float, launch: Launch) -> bool:
        self.silent_seconds += seconds
        if beat and beat != self.beat:
            self.beat, self.silent_seconds = beat, 0.0
        last = self.beat
        # The evaluator has a low priority, so a busy machine can keep it silent for long.
        may_be_slow = last is None or last.is_starting or last.slot is None
        longest_seconds = last.longest_call_seconds if last else 0
        return self.silent_seconds > launch.patience_seconds(may_be_slow, longest_seconds)


class ActorPool:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._arguments = own_versions(), TypeAdapter(Launch).dump_json(launch)
        self._control = Control(launch.address)
        self._store = SegmentStore(launch.address)
        self._worker_class: Any = ray.remote(Worker)
        self._strikes = cache(Strikes)
        self._running: dict[str, _Running] = {}
        self._assignments: list[str] = []
        self._evaluator = ""
        self._reassign_timer = Timer(period_seconds=1, starts_due=True)
        self._last_look = time.monotonic()

    def keep(self, fleet_size: int) -> None:
        steps = self._store.progress().steps
        self._drop_ended(steps)
        self._drop_hung(steps)
        self._fill_slots(fleet_size)
        # The evaluator has no work before the first update, and starting it would delay that.
        is_missing = self._launch.has_evaluator and self._evaluator not in self._running
        if is_missing and fleet_size and self._control.status(otherwise=Status()).updates:
            self._evaluator = _new_name()
            self._start(self._evaluator, slot=None)

    def _fill_slots(self, fleet_size: int) -> None:
        slots = list(self._assignments)
        while len(slots) > fleet_size:
            idle = [name for name in slots if not self._has_begun(name)]
            slots.remove(leaver := (idle or slots)[-1])
            # One that has begun sends what it holds, and ends, when it finds its slot gone.
            if idle and leaver in self._running:
                self._drop(self._running[leaver])
        slots += [""] * (fleet_size - len(slots))
        slots = [name if name in self._running else _new_name() for name in slots]
        # Also at intervals, as Redis may have restarted.
        if slots != self._assignments or self._reassign_timer.is_due():
            self._control.assign_actors(slots)
        self._assignments = slots
        for slot, name in enumerate(slots):
            if name not in self._running:
                self._start(name, slot)
            self._running[name].role = f"actor {slot}"

    def _start(self, name: str, slot: int | None) -> None:
        options: dict[str, Any] = {"num_cpus": int(self._launch.connections.is_cluster)}
        if slot is None:
            here = ray.get_runtime_context().get_node_id()
            strategy = NodeAffinitySchedulingStrategy(here, soft=True)
            options = {"num_cpus": 0, "scheduling_strategy": strategy}
        handle = self._worker_class.options(**options).remote()
        call = handle.run.remote(*self._arguments, name, slot is None)
        self._running[name] = _Running(handle, call, name, role="the evaluator")

    def _has_begun(self, name: str) -> bool:
        return name in self._running and self._running[name].beat is not None

    def _drop_ended(self, steps: int) -> None:
        by_call = {worker.call: worker for worker in self._running.values()}
        ended, _ = ray.wait(list(by_call), num_returns=len(by_call) or 1, timeout=0)
        for worker in map(by_call.__getitem__, ended):
            try:
                if traceback := ray.get(worker.call):
                    self._strikes(worker.role).raised(traceback, self._episodes(worker))
            except RayError as error:
                self._strikes(worker.role).died("its process or machine died", steps, str(error))
            self._drop(worker)

    def _episodes(self, worker: _Running) -> int:
        """An actor's errors are forgiven if episodes have finished between them."""
        return 0 if worker.name == self._evaluator else saved_status(self._launch.folder).episodes

    def _drop_hung(self, steps: int) -> None:
        beats = self._control.heartbeats()
        # Time in which we could not look, with Redis away or this process paused, does not count.
        now = time.monotonic()
        seconds, self._last_look = min(now - self._last_look, 1.0), now
        for worker in list(self._running.values()):
            if worker.is_hung(beats.get(worker.name), seconds, self._launch):
                if worker.beat and worker.beat.host == socket.gethostname():
                    end_workers(os.getpid(), worker.beat.pid)
                self._drop(worker)
                if worker.beat:  # Otherwise it may only have been waiting for a free CPU.
                    cause = f"it has been silent for {worker.silent_seconds:.0f} s"
                    self._strikes(worker.role).died(cause, steps)
        for name in beats.keys() - self._running.keys():
            self._control.forget(name)

    def _drop(self, worker: _Running) -> None:
        del self._running[worker.name]
        ray.kill(worker.handle)


def _new_name() -> str:
    return secrets.token_hex(8)
