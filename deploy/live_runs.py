"""The runs that are live. Commands reach one through its private folder, even with Redis away."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from qfleet.core import QfleetError
from qfleet.core.run_folder import RunFolder, write_atomically
from qfleet.core.status import Status, saved_status
from qfleet.replay.channels import OUTAGES, Control

from .advice import advice
from .launch import Launch
from .locks import is_locked, private_root

_LAUNCH = "live.json"
type Note = Literal["actor-cap", "stop", "no-capture", "ray-address", "link", "evaluation"]


@dataclass(frozen=True)
class LiveRun:
    private_folder: Path

    def publish(self, launch: Launch) -> None:
        write_atomically(self.private_folder / _LAUNCH, TypeAdapter(Launch).dump_json(launch))

    @cached_property
    def launch(self) -> Launch:
        return TypeAdapter(Launch).validate_json((self.private_folder / _LAUNCH).read_bytes())

    @property
    def folder(self) -> RunFolder:
        return self.launch.folder

    @cached_property
    def control(self) -> Control:
        return Control(self.launch.address, timeout_seconds=2)

    def actors_wanted(self) -> int | None:
        """None means one for every slot that the cluster has."""
        launch, cap = self.launch, self.read("actor-cap")
        return int(cap) if cap else None if launch.connections.listen else launch.actors

    @property
    def is_stopping(self) -> bool:
        return bool(self.read("stop"))

    def status(self) -> Status:
        if progress := self.read("evaluation"):
            status = saved_status(self.folder).at_rest("evaluating")
            status.advice = progress
        else:
            status = self._training_status()
        status.tensorboard = self.read("link")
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
        status.advice = advice(status, self.launch)
        return status

    def write(self, name: Note, value: object) -> None:
        write_atomically(self.private_folder / name, b"" if value is None else str(value).encode())

    def read(self, name: Note) -> str | None:
        file = self.private_folder / name
        return (file.read_text() or None) if file.exists() else None


def live_runs() -> list[LiveRun]:
    folders = sorted(file.parent for file in private_root().glob(f"*/{_LAUNCH}"))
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
