"""Runs a grid's cells, as many at once as there is room for."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from qfleet.core import QfleetError, machine
from qfleet.core.status import Status
from qfleet.deploy.locks import is_locked
from qfleet.deploy.plan.devices import count_gpus
from qfleet.deploy.plan.planner import BASE_BYTES, replay_bytes
from qfleet.deploy.signals import StopSignals

from .grid import Cell
from .runs import Run
from .training import Training

_POLL_SECONDS = 0.5


@dataclass
class Job:
    cell: Cell
    status: Status
    state: Literal["waiting", "running", "done", "stopped", "failed"] = "waiting"
    error: str = ""
    training: Training | None = None
    device: str = "cpu"

    @property
    def share_done(self) -> float:
        steps = self.cell.launch.settings.steps
        return min(1, max(self.status.steps / steps, self.status.seconds / self.cell.seconds))

    @property
    def is_complete(self) -> bool:
        # A run that has all its steps, and was cut off, may still owe updates.
        has_all_updates = self.status.state == "finished" and self.share_done == 1
        evaluates = self.cell.launch.settings.eval.every_steps > 0
        is_evaluated = not evaluates or self.status.eval_steps == self.status.steps
        return is_evaluated and (has_all_updates or self.status.seconds >= self.cell.seconds)


class Sweep:
    def __init__(self, cells: list[Cell], most_at_once: int | None = None) -> None:
        self.jobs = [Job(cell, Status()) for cell in cells]
        for job in self.jobs:
            if is_locked(path := job.cell.launch.folder.path):
                raise QfleetError(f"{path} is in use by a live run; is this sweep already running?")
            with suppress(QfleetError):  # Resuming rewrites a damaged status.
                job.status = Run(path).status()
            is_trained_on = job.cell.obstacle and job.status.steps > job.cell.launch.settings.steps
            if job.is_complete or is_trained_on:
                job.state = "done"
            elif job.cell.obstacle:
                job.state, job.error = "failed", job.cell.obstacle
        self._most_at_once = most_at_once
        self._room = _room(cells)
        self._started, self._first_share_left = time.monotonic(), self._share_left()

    def in_state(self, *states: str) -> list[Job]:
        return [job for job in self.jobs if job.state in states]

    def seconds_left(self) -> float | None:
        """At the pace so far."""
        gained = self._first_share_left - self._share_left("failed", "stopped")
        return (
            self._share_left() * (time.monotonic() - self._started) / gained if gained > 0 else None
        )

    def run(self, on_progress: Callable[[list[Job]], None]) -> int:
        """`on_progress` is given the jobs whose state has changed. Returns the exit code."""
        signals = StopSignals()
        while self.in_state("running") or (self.in_state("waiting") and not signals.received):
            states = [job.state for job in self.jobs]
            for job in self.in_state("running"):
                _look_after(job, must_stop=bool(signals.received))
            if not signals.received:
                self._start_what_fits()
            on_progress(
                [job for job, was in zip(self.jobs, states, strict=True) if job.state != was]
            )
            time.sleep(_POLL_SECONDS)
        return signals.exit_code or int(bool(self.in_state("failed")))

    def _share_left(self, *also: str) -> float:
        return sum(1 - job.share_done for job in self.in_state("waiting", "running", *also))

    def _start_what_fits(self) -> None:
        for job in self.in_state("waiting"):
            running = self.in_state("running")
            if running and not self._fits([*running, job]):
                return
            job.device = job.cell.launch.device
            if job.device == "cuda":
                devices = [it.device for it in running]
                job.device = min((f"cuda:{n}" for n in range(count_gpus())), key=devices.count)
            job.training = Training(replace(job.cell.launch, device=job.device))
            job.state = "running"

    def _fits(self, jobs: list[Job]) -> bool:
        if self._most_at_once:
            return len(jobs) <= self._most_at_once
        needs = [_needs(job.cell) for job in jobs]
        return all(sum(it[name] for it in needs) <= room for name, room in self._room.items())


def _look_after(job: Job, must_stop: bool) -> None:
    assert job.training
    try:
        is_over = job.training.is_over()
    except QfleetError as error:
        job.state, job.error = "failed", str(error).rpartition("\n")[2]  # A traceback's gist.
        return
    with suppress(QfleetError, OSError):  # It may be starting or ending at this moment.
        job.status = job.training.run.status()
    if is_over:
        job.state = "done" if job.is_complete else "stopped"
    elif must_stop:
        job.training.request_stop()


def _room(cells: list[Cell]) -> dict[str, int]:
    room = {"cores": machine.cores(), "bytes": machine.available_bytes(), "exclusive": 1}
    if any(cell.launch.device != "cpu" for cell in cells):
        # A learner takes all of its GPU's free memory, so cells that name one share it by turns.
        room["gpus"] = 1 if any(":" in cell.launch.device for cell in cells) else count_gpus()
    if address := cells[0].launch.connections.ray:
        from qfleet.deploy.ray.pool_process import count_cpus

        room["cluster_cpus"] = count_cpus(address)
    return room


def _needs(cell: Cell) -> dict[str, int]:
    launch = cell.launch
    own_actors = 0 if launch.settings.sync or launch.connections.ray else launch.actors
    return {
        "cores": launch.learner_threads + own_actors,
        "bytes": BASE_BYTES
        + own_actors * machine.ACTOR_BYTES
        + replay_bytes(launch.settings, launch.spaces),
        "exclusive": launch.is_exclusive,
        "gpus": launch.device != "cpu",
        "cluster_cpus": launch.actors,
    }
