"""Has a policy evaluated each time that one falls due. A thread of its own does the disk's work."""

import safetensors.numpy

from ..agent.run_folder import RunFolder
from ..agent.settings import Settings
from ..replay.control import Control, Evaluation
from .background import Background
from .dqn import DQN, finite_arrays
from .evaluations import DueEvaluations
from .transfers import Download


class EvaluationSchedule:
    def __init__(self, settings: Settings, folder: RunFolder, control: Control, dqn: DQN) -> None:
        self._settings, self._control, self._dqn = settings, control, dqn
        self._files = DueEvaluations(folder, settings, dqn.spaces)
        self._thread = Background("evaluations")
        self.due: set[int] = set()
        """The steps of the policies that wait for their result."""

    def resume(self, run_steps: int) -> None:
        for steps in self._files.steps():
            if steps > run_steps:  # A power cut took those steps out of the log.
                self._files.remove(steps)
            elif self._settings.eval.every_steps and (saved := self._files.load(steps)):
                self.due.add(steps)
                self._control.request_evaluation(
                    steps, safetensors.numpy.save(saved.groups["policy"])
                )

    def note_steps(self, before: int, after: int) -> None:
        every_steps = self._settings.eval.every_steps
        if every_steps and after // every_steps > before // every_steps:
            self.request(after)

    def request(self, steps: int) -> None:
        """At the run's last step there is no need: its last policy is evaluated once it ends."""
        settings = self._settings
        if settings.eval.every_steps and steps < settings.steps and steps not in self.due:
            self.due.add(steps)
            self._thread.start(self._request, steps, self._dqn.updates, self._dqn.weights())
        if settings.sync:
            self._thread.wait()

    def settle(self, evaluation: Evaluation) -> bool:
        """False for a result that has been seen before."""
        if evaluation.steps not in self.due:
            return False
        self.due.remove(evaluation.steps)
        self._thread.start(self._files.settle, evaluation)
        return True

    def check(self) -> None:
        """Raises the error of a write that has failed."""
        self._thread.is_idle()

    def close(self) -> None:
        self._thread.close()

    def _request(self, steps: int, updates: int, weights: Download) -> None:
        self._files.add(steps, updates, policy := finite_arrays(weights))
        self._control.request_evaluation(steps, safetensors.numpy.save(policy))
