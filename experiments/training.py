"""A run in a process of its own, as a notebook or a sweep starts it."""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Thread

from pydantic import TypeAdapter

from qfleet.core import QfleetError, user_code
from qfleet.core.config import flatten
from qfleet.deploy.launch import Connections, Launch
from qfleet.deploy.locks import private_folder
from qfleet.deploy.processes import KEEP_FREED_MEMORY, RAISED, REFUSED, Child, child_command
from qfleet.deploy.restarts import describe_exit

from .runs import Run

_SECONDS_TO_STOP = 120
_POLL_SECONDS = 0.05
_MOST_LOG_CHARACTERS = 10**6


class Training:
    """It ends with the process that started it."""

    def __init__(self, launch: Launch) -> None:
        self.run = Run(launch.folder.path)
        self.log = ""
        """What it has printed, such as TensorBoard's address."""
        self._was_stopped = False
        stack = ExitStack()
        private = stack.enter_context(private_folder())
        (file := private / "launch.json").write_bytes(TypeAdapter(Launch).dump_json(launch))
        command = child_command("supervise.supervisor", file)
        environment = KEEP_FREED_MEMORY | dict(os.environ) if launch.settings.sync else None
        self._child = stack.enter_context(closing(Child(command, private, environment)))
        # The thread also keeps the run alive when nothing else refers to this object.
        self._follower = Thread(target=self._follow, args=[stack], daemon=True)
        self._follower.start()

    def is_over(self) -> bool:
        """Raises the run's error, if it has failed."""
        if self._follower.is_alive():
            return False
        exit_code = self._child.process.returncode
        if exit_code in (REFUSED, RAISED):
            raise QfleetError(self._child.last_words)
        if exit_code and not self._was_stopped:
            raise QfleetError(f"the run was cut off: {describe_exit(exit_code)}")
        return True

    def wait(self) -> Run:
        """An interrupt saves and stops the run."""
        try:
            while not self.is_over():
                time.sleep(_POLL_SECONDS)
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
        self._follower.join(_SECONDS_TO_STOP)
        if not self.is_over():
            self._child.process.kill()
            raise QfleetError(f"{self.run.path} did not stop in time, and was killed")
        return self.run

    def _follow(self, stack: ExitStack) -> None:
        with stack:
            is_alive = True
            while is_alive:
                time.sleep(_POLL_SECONDS)
                is_alive = self._child.is_alive
                if output := self._child.new_output():
                    self.log = f"{self.log}{output}\n"[-_MOST_LOG_CHARACTERS:]


def start(
    env: str,
    run: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    trust: Iterable[str] = (),
) -> Training:
    """As `qfleet train`, but it returns once the settings are checked."""
    from qfleet.deploy.plan.planner import plan_launch

    user_code.trust(trust)
    given = dict(flatten(settings or {})) | {"env": env}
    return Training(plan_launch(given, Path(run) if run else None, Connections()))
