"""The usual way to run: the learner in a process of its own, and another that keeps Ray actors."""

import logging
import os
import secrets
import signal
import time
from contextlib import suppress

from qfleet.core import QfleetError
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.status import saved_status
from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.processes import KEEP_FREED_MEMORY, STOPPED, Child, child_command, end_workers
from qfleet.deploy.ray.node import prepare_node
from qfleet.deploy.restarts import Service, describe_exit
from qfleet.replay.channels import OUTAGES

_POLL_SECONDS = 0.1
_SECONDS_FOR_ACTORS_TO_STOP = 3
_SECONDS_FOR_LEARNER_TO_STOP = 60
_SECONDS_TO_CLOSE_ENVS = 30

logger = logging.getLogger(__name__)


class ProcessFleet:
    def __init__(self, run: LiveRun, folder_lock: int, secret: str | None) -> None:
        self._run = run
        self._folder_lock = folder_lock
        self._token = secret or secrets.token_hex(32)
        self._pool = Service(
            "Ray", self._start_pool, lambda: saved_status(run.folder).steps, logger.warning
        )
        self._learner = Service(
            "the learner", self._start_learner, self._saved_updates, logger.warning
        )

    def advance(self) -> bool:
        """Do, or wait for, a little work. False once the run has all its steps."""
        code = self._learner.poll()
        if code:
            with suppress(*OUTAGES):
                self._run.control.withdraw_status()
            self._learner.restart(code)
        self._pool.keep_alive()
        time.sleep(_POLL_SECONDS)
        return code != 0

    def stop(self) -> None:
        """Actors send what they hold, and then the learner takes it in and saves."""
        learner = self._learner.child
        slowest_seconds = self._wait_for_workers(_SECONDS_FOR_ACTORS_TO_STOP)
        self._end_workers(_SECONDS_FOR_ACTORS_TO_STOP)
        if self._run.launch.connections.is_cluster:  # On other machines they finish their step.
            self._wait_for_workers(slowest_seconds)
        learner.ask_to_end(_SECONDS_FOR_LEARNER_TO_STOP)
        code = self._learner.poll()
        if code not in (0, STOPPED, -signal.SIGTERM):
            cause = "it did not answer" if code is None else describe_exit(code)
            raise QfleetError(
                f"the learner did not save, as {cause}; the run resumes from its last checkpoint\n"
                f"{learner.last_words}".strip()
            )

    def close(self) -> None:
        self._learner.child.ask_to_end(_SECONDS_FOR_LEARNER_TO_STOP)
        self._end_workers(_SECONDS_TO_CLOSE_ENVS)
        self._pool.close()
        self._learner.close()

    def _end_workers(self, wait_seconds: float) -> None:
        if self._pool.child.is_alive:
            end_workers(self._pool.child.process.pid, wait_seconds=wait_seconds)

    def _wait_for_workers(self, most_seconds: float) -> float:
        """Returns the longest that a step has taken for those that are still there."""
        deadline = time.monotonic() + most_seconds
        with suppress(*OUTAGES):
            while self._pool.child.is_alive and (beats := self._run.control.heartbeats()):
                if time.monotonic() > deadline:
                    return max(beat.longest_call_seconds for beat in beats.values())
                time.sleep(_POLL_SECONDS)
        return 0

    def _start_learner(self) -> Child:
        folder = self._run.private_folder
        command = child_command("supervise.learner_process", folder)
        return Child(command, folder, KEEP_FREED_MEMORY | dict(os.environ), [self._folder_lock])

    def _start_pool(self) -> Child:
        folder, environment = self._run.private_folder, None
        if not self._run.launch.connections.ray:
            self._run.write("ray-address", None)
            environment = prepare_node(folder, self._token)
        with suppress(*OUTAGES):
            for name in self._run.control.heartbeats():
                self._run.control.forget(name)
        return Child(child_command("ray.pool_process", folder), folder, environment)

    def _saved_updates(self) -> int:
        checkpoint = load_checkpoint(self._run.folder, groups=())
        return int(checkpoint.description["updates"]) if checkpoint else 0
