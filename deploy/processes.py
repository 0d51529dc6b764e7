"""Child processes that never outlive the run, however it ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

# Leads the children's process group, and reads a pipe that closes only when we are gone. It then
# ends them, giving the learner a moment to save.
_JANITOR = """
trap '' HUP INT TERM
adopted=$(cat)
kill -s TERM 0
kill -s KILL $adopted
sleep 2
rm -rf "$1"
kill -s KILL 0
"""
_SECONDS_TO_EXIT = 10


class Child:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process = process
        self._log = log
        self._bytes_read = 0

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def new_output(self) -> str:
        """The whole lines written since the last call."""
        with self._log.open("rb") as log:
            log.seek(self._bytes_read)
            lines, newline, _ = log.read().rpartition(b"\n")
        self._bytes_read += len(lines + newline)
        return lines.decode(errors="replace")

    def end(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Children:
    """Their process group is their own, so Ctrl-C reaches only us and we stop them in order."""

    def __init__(self, private_folder: Path) -> None:
        self._folder = private_folder
        self._children: list[Child] = []
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "qfleet-janitor", private_folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        for child in reversed(self._children):
            child.end()
        os.killpg(self._janitor.pid, signal.SIGKILL)
        self._janitor.communicate()

    def adopt(self, pid: int) -> None:
        """Have a process outside the group killed if we are. It must last as long as the run."""
        assert self._janitor.stdin is not None
        self._janitor.stdin.write(b"%d\n" % pid)
        self._janitor.stdin.flush()

    def start(self, name: str, command: Sequence[str], pass_fds: Sequence[int] = ()) -> Child:
        log = self._folder / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
                process_group=self._janitor.pid,
            )
        self._children.append(Child(process, log))
        return self._children[-1]


def python_module(module: str, *arguments: str) -> list[str]:
    # -P keeps the user's own files, in the folder they run from, from shadowing our imports.
    return [sys.executable, "-P", "-m", module, *arguments]
