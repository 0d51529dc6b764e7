"""The policies whose evaluation is due, and the best of those that have had theirs.

They wait in the run folder, so that neither a slow evaluator nor a stop skips one.
"""

import logging
import math
from pathlib import Path

from qfleet.core import Array, Settings, Spaces
from qfleet.core.checkpoints import Checkpoint, load_best, read_file, write_file
from qfleet.core.errors import Damaged
from qfleet.core.run_folder import RunFolder
from qfleet.replay.channels.control import Control, EvaluationResult

from .background import Background
from .device.transfers import Download
from .dqn import DQN, finite_arrays

logger = logging.getLogger(__name__)


class DueEvaluations:
    def __init__(self, folder: RunFolder, settings: Settings, spaces: Spaces) -> None:
        self._folder, self._spaces = folder, spaces
        self._first_updates = settings.learner.publish_updates

    def steps(self) -> list[int]:
        paths = self._folder.due_policies.glob("[0-9]" * 16 + ".safetensors")
        return sorted(int(path.stem) for path in paths)

    def add(self, steps: int, updates: int, policy: dict[str, Array]) -> None:
        description = self._spaces.to_description() | {"steps": steps, "updates": updates}
        write_file(self._folder, self._path(steps), Checkpoint(description, {"policy": policy}))

    def load(self, steps: int) -> Checkpoint | None:
        try:
            return read_file(self._folder, self._path(steps))
        except Damaged as error:
            logger.warning("%s; its evaluation is left out", error)
            self.remove(steps)
            return None

    def remove(self, steps: int) -> None:
        self._path(steps).unlink(missing_ok=True)

    def settle(self, evaluation: EvaluationResult) -> None:
        """Keeps the policy if it is the best. The first weights only start the curve."""
        due, score = self.load(evaluation.steps), evaluation.mean_score
        if due and due.description["updates"] > self._first_updates and score >= self._best_score():
            best = Checkpoint(due.description | {"score": score}, due.groups)
            write_file(self._folder, self._folder.best_policy, best)
        self.remove(evaluation.steps)

    def _best_score(self) -> float:
        try:
            best = load_best(self._folder)
        except Damaged as error:
            logger.warning("%s, and is replaced", error)
            best = None
        return float(best.description["score"]) if best else -math.inf

    def _path(self, steps: int) -> Path:
        return self._folder.due_policies / f"{steps:016d}.safetensors"


class EvaluationSchedule(Background):
    """Has a policy evaluated each time that one falls due. Its thread does the disk's work."""

    def __init__(self, settings: Settings, folder: RunFolder, control: Control, dqn: DQN) -> None:
        self._settings, self._control, self._dqn = settings, control, dqn
        self._files = DueEvaluations(folder, settings, dqn.spaces)
        super().__init__("evaluations")
        self.due: set[int] = set()
        """The steps of the policies that wait for their result."""

    def resume(self, run_steps: int) -> None:
        for steps in self._files.steps():
            if steps > run_steps:  # A power cut took those steps out of the log.
                self._files.remove(steps)
            elif self._settings.eval.every_steps and (saved := self._files.load(steps)):
                self.due.add(steps)
                self._control.request_evaluation(steps, saved.groups["policy"])

    def note_steps(self, before: int, after: int) -> None:
        every_steps = self._settings.eval.every_steps
        if every_steps and after // every_steps > before // every_steps:
            self.request(after)

    def request(self, steps: int) -> None:
        """At the run's last step there is no need: its last policy is evaluated once it ends."""
        settings = self._settings
        if settings.eval.every_steps and steps < settings.steps and steps not in self.due:
            self.due.add(steps)
            self.start(self._request, steps, self._dqn.updates, self._dqn.weights())
        if settings.sync:
            self.wait()

    def settle(self, evaluation: EvaluationResult) -> bool:
        """False for a result that has been seen before."""
        if evaluation.steps not in self.due:
            return False
        self.due.remove(evaluation.steps)
        self.start(self._files.settle, evaluation)
        return True

    def _request(self, steps: int, updates: int, weights: Download) -> None:
        self._files.add(steps, updates, policy := finite_arrays(weights))
        self._control.request_evaluation(steps, policy)
