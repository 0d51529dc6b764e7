"""The usual way to run: Ray actors, and the learner in a process of its own."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..agent.errors import QfleetError
from ..replay.control import Control
from .launch import Launch
from .learner_process import LearnerJob
from .live_runs import LiveRun
from .processes import Child, Children, python_module
from .ray_cluster import private_ray

_FAILURE_FILE = "learner-failure"
_POLL_SECONDS = 0.2
_SECONDS_FOR_ACTORS_TO_STOP = 4
_SECONDS_FOR_LEARNER_TO_STOP = 60

logger = logging.getLogger(__name__)


class RayFleet:
    def __init__(self, launch: Launch, run: LiveRun, learner: Child) -> None:
        from .ray_workers import EVALUATOR_SLOT, RayWorkers

        self._control = Control(run.address)
        self._learner = learner
        self._failure_file = run.private_folder / _FAILURE_FILE
        self._workers = RayWorkers(launch.settings, launch.num_actions, run.address)
        self._evaluator_slots = [EVALUATOR_SLOT] if launch.settings.eval.every_steps else []
        self._is_learning = False

    def advance(self, fleet_size: int) -> bool:
        # The evaluator has no work before the first update, and starting it would delay that.
        self._is_learning = self._is_learning or self._control.status().updates > 0
        self._workers.keep([*range(fleet_size), *self._evaluator_slots * self._is_learning])
        time.sleep(_POLL_SECONDS)
        return self._learner_is_running()

    def stop(self) -> None:
        """Actors send what they hold, and then the learner takes it in and saves.

        It goes through Redis alone, as a signal to our whole process group has also ended Ray.
        """
        if self._learner.is_alive:
            self._control.order("stop_actors")
            deadline = time.monotonic() + _SECONDS_FOR_ACTORS_TO_STOP
            while self._control.heartbeats() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 4)
            self._control.order("stop_learner")
        deadline = time.monotonic() + _SECONDS_FOR_LEARNER_TO_STOP
        while self._learner_is_running():
            if time.monotonic() > deadline:
                raise QfleetError("the learner did not stop; the run resumes from its last save")
            time.sleep(_POLL_SECONDS / 4)

    def _learner_is_running(self) -> bool:
        code = self._learner.process.poll()
        if output := self._learner.new_output():
            logger.warning("%s", output)
        if code and self._failure_file.exists():
            raise QfleetError(self._failure_file.read_text() or "the learner failed")
        if code:
            cause = f"signal {-code}" if code < 0 else f"exit code {code}"
            raise QfleetError(f"the learner ended with {cause}; the same command resumes the run")
        return code is None


@contextmanager
def ray_fleet(launch: Launch, run: LiveRun, children: Children, lock: int) -> Iterator[RayFleet]:
    job = LearnerJob(
        settings=launch.settings,
        num_actions=launch.num_actions,
        folder=launch.folder.path,
        address=run.address,
        device=launch.device,
        threads=launch.learner_threads,
        failure_file=run.private_folder / _FAILURE_FILE,
    )
    command = python_module(f"{__package__}.learner_process", job.model_dump_json())
    learner = children.start("learner", command, pass_fds=[lock])
    with private_ray(run.private_folder, children):
        yield RayFleet(launch, run, learner)
