"""Which runs are live. Their sockets and secrets stay in a private folder, not the run folder."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ..agent.errors import QfleetError
from ..agent.run_folder import RunFolder, check_format
from ..agent.status import Status
from ..replay.connection import Address
from ..replay.control import Control

# A killed run's learner holds the lock while it saves.
_SECONDS_TO_WAIT_FOR_LOCK = 2.5


@dataclass(frozen=True)
class LiveRun:
    private_folder: Path

    @property
    def address(self) -> Address:
        return Address(str(self.private_folder / "redis.sock"))

    @property
    def folder(self) -> RunFolder:
        return RunFolder((self.private_folder / "run").readlink())

    def control(self) -> Control:
        return Control(self.address, timeout_seconds=10)


@contextmanager
def register(folder: RunFolder) -> Iterator[LiveRun]:
    private_folder = Path(tempfile.mkdtemp(prefix="", dir=_private_root()))
    # The lock also keeps systemd from clearing a long run's files out of /tmp.
    try:
        with lock(private_folder):
            (private_folder / "run").symlink_to(folder.path.resolve())
            yield LiveRun(private_folder)
    finally:
        shutil.rmtree(private_folder, ignore_errors=True)


@contextmanager
def lock(path: Path) -> Iterator[int]:
    """Hold a folder for as long as any process has the descriptor open."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_LOCK
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise QfleetError(f"{path} is in use by a live run; `qfleet stop` ends it")
            time.sleep(0.1)
        yield descriptor
    finally:
        os.close(descriptor)


def is_in_use(folder: RunFolder) -> bool:
    if not folder.path.is_dir():
        return False
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def live_runs() -> list[LiveRun]:
    return [run for run in map(LiveRun, sorted(_private_root().iterdir())) if run.address.is_up()]


def find_live_run(folder: RunFolder | None) -> LiveRun | None:
    """The live run in `folder`, or else the user's only one."""
    runs = live_runs()
    if folder is not None:
        return next((run for run in runs if run.folder.path == folder.path.resolve()), None)
    if len(runs) > 1:
        names = ", ".join(str(run.folder.path) for run in runs)
        raise QfleetError(f"{len(runs)} runs are live; choose one with --run: {names}")
    return runs[0] if runs else None


def saved_status(folder: RunFolder) -> Status:
    """The status of a run that is not live."""
    if not folder.status.exists():
        return Status(state="killed")
    try:
        status = Status.model_validate_json(folder.status.read_bytes())
    except ValidationError:
        raise QfleetError(f"{folder.status} is damaged; resuming the run rewrites it") from None
    check_format(status.format_version, folder.status)
    return status


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _private_root() -> Path:
    # Not TMPDIR: it differs from shell to shell, and can be too long for a socket's path.
    root = Path(os.environ.get("QFLEET_RUNTIME_DIR") or f"/tmp/qfleet-{os.getuid()}").absolute()
    root.mkdir(mode=0o700, exist_ok=True)
    found = root.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise QfleetError(f"{root} is not private to you; set QFLEET_RUNTIME_DIR to a new folder")
    return root
