"""A run in a process of its own, as a notebook or a sweep starts it."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from pydantic import TypeAdapter

from ..agent import user_code
from ..agent.config import flatten
from ..agent.errors import QfleetError
from ..deploy.job import Launch, Network
from ..deploy.locks import private_folder
from ..deploy.processes import RAISED, REFUSED, Child, python_module
from ..deploy.restarts import describe_exit
from .runs import Run

_SECONDS_TO_STOP = 120


class Training:
    """It ends with the process that started it."""

    def __init__(self, launch: Launch) -> None:
        self.run = Run(launch.folder.path)
        self.log = ""
        """What it has printed, such as TensorBoard's address."""
        self._stack = ExitStack()
        self._was_stopped = False
        private = self._stack.enter_context(private_folder())
        (file := private / "launch.json").write_bytes(TypeAdapter(Launch).dump_json(launch))
        self._child = Child(python_module("qfleet.deploy.supervisor_process", str(file)), private)
        self._stack.callback(self._child.close)
        self._exit_code: int | None = None

    def is_over(self) -> bool:
        """Raises the run's error, if it has failed."""
        if self._exit_code is None:
            self._exit_code = self._child.process.poll()
            if output := self._child.new_output():
                self.log += output + "\n"
        if self._exit_code is None:
            return False
        self._stack.close()
        if self._exit_code in (REFUSED, RAISED):
            raise QfleetError(self._child.last_words)
        if self._exit_code and not self._was_stopped:
            raise QfleetError(f"the run was cut off: {describe_exit(self._exit_code)}")
        return True

    def wait(self) -> Run:
        """An interrupt saves and stops the run."""
        try:
            while not self.is_over():
                time.sleep(0.1)
        except KeyboardInterrupt:
            self.stop()
            raise
        return self.run

    def request_stop(self) -> None:
        if not self._was_stopped:
            self._was_stopped = True
            self._child.ask_to_end(wait_seconds=0)

    def stop(self) -> Run:
        """Saves everything, so that the same `start` carries on."""
        self.request_stop()
        self._child.ask_to_end(_SECONDS_TO_STOP)
        if not self.is_over():
            self._stack.close()
            raise QfleetError(f"{self.run.path} did not stop in time, and was killed")
        return self.run


def start(
    env: str,
    run: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    trust: Iterable[str] = (),
) -> Training:
    """As `qfleet train`, but it returns once the settings are checked."""
    from ..deploy.launch import plan_launch

    user_code.trust(trust)
    given = dict(flatten(settings or {})) | {"env": env}
    return Training(plan_launch(given, Path(run) if run else None, Network()))
