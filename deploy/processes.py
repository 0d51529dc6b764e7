"""Child processes that never outlive the run, however it ends."""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn

import psutil

from qfleet.core import QfleetError
from qfleet.core.machine import collect_garbage_less_often
from qfleet.replay.channels import RedisError

# Exit codes: a failure that the user must mend, an exception, and a wish for a new process.
REFUSED, RAISED, AGAIN = 3, 4, 5
STOPPED = 128 + signal.SIGTERM
# Otherwise glibc hands a batch's memory back after each update, and faults it in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TOP_PAD_": str(2**27)}

# Leads a child's process group, and reads a pipe that closes only when we are gone. It then ends
# the group, giving a learner a moment to save.
_JANITOR = """
trap '' HUP INT TERM
read -r nothing
kill -s TERM 0
kill -s CONT 0
sleep 2
rm -rf "$1"
kill -s KILL 0
"""
# The title that Ray gives a process while it runs `Worker.run`.
_BUSY_WORKER = "ray::Worker.run"
# Parts a child's output from the cause of its failure.
_LAST_WORDS = b"\x1e"


class Child:
    """Its process group is its own, so Ctrl-C reaches only us and we stop things in order."""

    def __init__(
        self,
        command: Sequence[str],
        private_folder: Path,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "qfleet-janitor", private_folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        # A pipe, not a file, so that a full disk cannot hide the message that says so.
        self._pipe, write_end = os.pipe()
        os.set_blocking(self._pipe, False)
        self._output = b""
        with os.fdopen(write_end, "wb") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=pass_fds,
                process_group=self._janitor.pid,
            )

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def last_words(self) -> str:
        return self._output.partition(_LAST_WORDS)[2].decode(errors="replace").strip()

    def new_output(self) -> str:
        """The whole lines written since the last call. A child that is not read from blocks."""
        with suppress(BlockingIOError):
            while chunk := os.read(self._pipe, 2**16):
                self._output += chunk
        lines, newline, _ = self._output.partition(_LAST_WORDS)[0].rpartition(b"\n")
        self._output = self._output[len(lines + newline) :]
        return lines.decode(errors="replace")

    def ask_to_end(self, wait_seconds: float) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(wait_seconds)

    def close(self) -> None:
        """Kill it, and all that it has started."""
        if self._janitor.returncode is None:
            os.killpg(self._janitor.pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
            self._janitor.communicate()
            os.close(self._pipe)


def end_workers(ancestor_pid: int, only_pid: int | None = None, wait_seconds: float = 3) -> None:
    """Has the Ray actors under a process close their environments, as a kill would not."""
    workers = []
    with suppress(psutil.Error):
        for process in psutil.Process(ancestor_pid).children(recursive=True):
            with suppress(psutil.Error):
                if only_pid in (None, process.pid) and _BUSY_WORKER in "".join(
                    process.cmdline()[:1]
                ):
                    process.terminate()
                    workers += [process] * (process.status() != psutil.STATUS_STOPPED)
    psutil.wait_procs(workers, wait_seconds)


def python_module(module: str, *arguments: str) -> list[str]:
    # -P keeps the user's own files, in the folder they run from, from shadowing our imports.
    # -u shows what their code prints at once.
    return [sys.executable, "-P", "-u", "-m", module, *arguments]


def child_command(module: str, *arguments: object) -> list[str]:
    """For a process that runs the `main` of one of this package's modules."""
    return python_module(__name__, f"{__package__}.{module}:main", *map(str, arguments))


def _run_as_child(function: str, *arguments: str) -> NoReturn:
    """Tells the parent why it failed."""
    collect_garbage_less_often()
    try:
        sys.exit(resolve_name(function)(*arguments))
    except (QfleetError, OSError) as error:
        code, cause = REFUSED, str(error)
    except RedisError as error:
        code, cause = REFUSED, f"Redis says: {error}"
    except Exception:
        code, cause = RAISED, traceback.format_exc()
    print(_LAST_WORDS.decode() + cause, flush=True)
    os._exit(code)  # A broken Ray or CUDA can hang in its exit handlers.


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
