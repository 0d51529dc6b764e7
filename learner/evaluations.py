"""The policies that are kept, those whose evaluation is due, and the results.

Due ones wait in the run folder, so that neither a slow evaluator nor a stop skips one.
"""

import logging
import math
from collections.abc import Callable

from qfleet.core import Array, Settings, Spaces
from qfleet.core.checkpoints import Checkpoint, Policies, load_best, write_file
from qfleet.core.episode_table import EVALUATION, encoded, read_episodes, to_line
from qfleet.core.errors import Damaged
from qfleet.core.run_folder import RunFolder, write_atomically
from qfleet.replay.channels.control import Control, EvaluationResult

from .background import Background
from .dqn import DQN, finite_arrays

logger = logging.getLogger(__name__)


def policy_of(
    spaces: Spaces, steps: int, updates: int, seconds: float, arrays: dict[str, Array]
) -> Checkpoint:
    counters = {"steps": steps, "updates": updates, "seconds": seconds}
    return Checkpoint(spaces.to_description() | counters, {"policy": arrays})


class DueEvaluations(Policies):
    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        super().__init__(folder, folder.due_policies)
        self._first_updates = settings.learner.publish_updates

    def load(self, steps: int) -> Checkpoint | None:
        try:
            return self.read(steps)
        except Damaged as error:
            logger.warning("%s; its evaluation is left out", error)
            self.remove(steps)
            return None

    def settle(self, evaluation: EvaluationResult) -> None:
        """Keeps the policy if it is the best. The first weights only start the curve."""
        if not (due := self.load(evaluation.steps)):
            return
        self._record(evaluation, due.description.get("seconds", 0))
        score = evaluation.mean_score
        if due.description["updates"] > self._first_updates and score >= self._best_score():
            best = Checkpoint(due.description | {"score": score}, due.groups)
            write_file(self._folder, self._folder.best_policy, best)
        self.remove(evaluation.steps)

    def _record(self, result: EvaluationResult, seconds: float) -> None:
        """A step that is evaluated again has only its latest rows."""
        table = read_episodes(self._folder.evaluations, EVALUATION)
        first, last = table.rows["step"].searchsorted([result.steps, result.steps + 1])
        episodes, lines = zip(result.scores, result.lengths, result.truncated, strict=True), []
        for number, (score, length, is_cut) in enumerate(episodes):
            cells = result.steps, f"{seconds:.1f}", number, f"{score:.15g}", length, int(is_cut)
            lines.append(to_line(dict(zip(EVALUATION, cells, strict=True)), table.column_names))
        lines = [table.header, *table.lines[:first], *lines, *table.lines[last:]]
        write_atomically(self._folder.evaluations, encoded(lines))

    def _best_score(self) -> float:
        try:
            best = load_best(self._folder)
        except Damaged as error:
            logger.warning("%s, and is replaced", error)
            best = None
        return float(best.description["score"]) if best else -math.inf


class EvaluationSchedule(Background):
    """Keeps a policy, or has it evaluated, when that is due. Its thread does the disk's work."""

    def __init__(self, settings: Settings, folder: RunFolder, control: Control, dqn: DQN) -> None:
        self._settings, self._control, self._dqn = settings, control, dqn
        self._files = DueEvaluations(folder, settings)
        self._kept = Policies(folder, folder.kept_policies)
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

    def note_steps(self, before: int, after: int, seconds: float) -> None:
        def has_passed(every_steps: int) -> bool:
            return every_steps > 0 and after // every_steps > before // every_steps

        if has_passed(self._settings.keep_every_steps):
            self._start_with_policy(self._kept.write, after, seconds)
        if has_passed(self._settings.eval.every_steps):
            self.request(after, seconds)

    def request(self, steps: int, seconds: float) -> None:
        """At the run's last step there is no need: its last policy is evaluated once it ends."""
        settings = self._settings
        if settings.eval.every_steps and steps < settings.steps and steps not in self.due:
            self.due.add(steps)
            self._start_with_policy(self._request, steps, seconds)
        if settings.sync:
            self.wait()

    def settle(self, evaluation: EvaluationResult) -> bool:
        """False for a result that has been seen before."""
        if evaluation.steps not in self.due:
            return False
        self.due.remove(evaluation.steps)
        self.start(self._files.settle, evaluation)
        return True

    def _start_with_policy(
        self, work: Callable[[Checkpoint], None], steps: int, seconds: float
    ) -> None:
        counters, weights = (steps, self._dqn.updates, seconds), self._dqn.weights()
        self.start(lambda: work(policy_of(self._dqn.spaces, *counters, finite_arrays(weights))))

    def _request(self, policy: Checkpoint) -> None:
        self._files.write(policy)
        self._control.request_evaluation(policy.description["steps"], policy.groups["policy"])
