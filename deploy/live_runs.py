"""The runs that are live. Commands reach one through its private folder, even with Redis away."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from qfleet.core.errors import QfleetError
from qfleet.core.run_folder import RunFolder, write_atomically
from qfleet.core.status import Status, saved_status
from qfleet.replay.channels.connection import OUTAGES
from qfleet.replay.channels.control import Control

from .advice import advice
from .job import Job
from .locks import is_locked, private_root

_JOB = "job.json"
_CAP = "actor-cap"
_STOP = "stop"
_RAY_ADDRESS = "ray-address"
_TENSORBOARD = "tensorboard-link"
_EVALUATION = "evaluation"
_NO_CAPTURE = "no-capture"


@dataclass(frozen=True)
class LiveRun:
    private_folder: Path

    def publish(self, job: Job) -> None:
        write_atomically(self.private_folder / _JOB, TypeAdapter(Job).dump_json(job))

    @cached_property
    def job(self) -> Job:
        return TypeAdapter(Job).validate_json((self.private_folder / _JOB).read_bytes())

    @property
    def folder(self) -> RunFolder:
        return self.job.launch.folder

    @cached_property
    def control(self) -> Control:
        return Control(self.job.address, timeout_seconds=2)

    def scale(self, actors: int | None) -> None:
        self._write(_CAP, actors)

    def actors_wanted(self) -> int | None:
        """None means one for every slot that the cluster has."""
        launch, cap = self.job.launch, self._read(_CAP)
        return int(cap) if cap else None if launch.network.listen else launch.actors

    def request_stop(self) -> None:
        (self.private_folder / _STOP).touch()

    def withdraw_stop(self) -> None:
        (self.private_folder / _STOP).unlink()

    @property
    def is_stopping(self) -> bool:
        return (self.private_folder / _STOP).exists()

    def announce_ray(self, address: str | None) -> None:
        self._write(_RAY_ADDRESS, address)

    def ray_address(self) -> str | None:
        return self._read(_RAY_ADDRESS)

    def announce_tensorboard(self, link: str) -> None:
        self._write(_TENSORBOARD, link)

    def announce_evaluation(self, progress: str) -> None:
        self._write(_EVALUATION, progress)

    def forbid_capture(self) -> None:
        (self.private_folder / _NO_CAPTURE).touch()

    @property
    def may_capture(self) -> bool:
        return not (self.private_folder / _NO_CAPTURE).exists()

    def status(self) -> Status:
        if progress := self._read(_EVALUATION):
            status = saved_status(self.folder).at_rest("evaluating")
            status.advice = progress
        else:
            status = self._training_status()
        status.tensorboard = self._read(_TENSORBOARD)
        return status

    def _training_status(self) -> Status:
        saved, wanted = saved_status(self.folder), self.actors_wanted()
        status = saved.at_rest("waiting" if saved.steps else "starting")
        try:
            status = self.control.status(otherwise=status)
            wanted = self.control.fleet_size() if wanted is None else wanted
        except OUTAGES:
            status.bottleneck = "redis"
        status.actors_wanted = wanted or 0
        if self.is_stopping:
            status.state = "stopping"
        elif self.actors_wanted() == 0:
            status.state = "paused"
        status.advice = advice(status, self.job.launch)
        return status

    def _write(self, name: str, value: object) -> None:
        write_atomically(self.private_folder / name, b"" if value is None else str(value).encode())

    def _read(self, name: str) -> str | None:
        file = self.private_folder / name
        return (file.read_text() or None) if file.exists() else None


def live_runs() -> list[LiveRun]:
    folders = sorted(job.parent for job in private_root().glob(f"*/{_JOB}"))
    return [LiveRun(folder) for folder in folders if is_locked(folder)]


def find_live_run(folder: RunFolder | None) -> LiveRun | None:
    """The live run in `folder`, or else the user's only one."""
    runs = live_runs()
    if folder is not None:
        return next((run for run in runs if run.folder.path == folder.path.resolve()), None)
    if len(runs) > 1:
        names = ", ".join(str(run.folder.path) for run in runs)
        raise QfleetError(f"{len(runs)} runs are live; choose one with --run: {names}")
    return runs[0] if runs else None
