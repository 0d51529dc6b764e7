"""Locks on folders, and the private folders that hold sockets and secrets."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qfleet.core import QfleetError

# A killed run's learner holds the lock while it saves.
_SECONDS_TO_WAIT_FOR_LOCK = 2.5
_MARK = "qfleet-private-folder"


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


def is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


@contextmanager
def private_folder() -> Iterator[Path]:
    _delete_abandoned_folders()
    path = Path(tempfile.mkdtemp(prefix="", dir=private_root()))
    # The lock also keeps systemd from clearing a long run's files out of /tmp.
    try:
        with lock(path):
            (path / _MARK).touch()
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def private_root() -> Path:
    # Not TMPDIR: it differs from shell to shell, and can be too long for a socket's path.
    root = Path(os.environ.get("QFLEET_RUNTIME_DIR") or f"/tmp/qfleet-{os.getuid()}").absolute()
    root.mkdir(mode=0o700, exist_ok=True)
    found = root.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise QfleetError(f"{root} is not private to you; set QFLEET_RUNTIME_DIR to a new folder")
    return root


def _delete_abandoned_folders() -> None:
    for mark in private_root().glob(f"*/{_MARK}"):
        if not is_locked(mark.parent):
            shutil.rmtree(mark.parent, ignore_errors=True)


def _try_lock(descriptor: int, mode: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        return True
    return False
