"""After the fleet has ended, the supervisor evaluates what is still due, and the last policy."""

import signal
from collections.abc import Callable
from contextlib import closing

import torch

from qfleet.actors.evaluation import Evaluation
from qfleet.agent.policy import Policy
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.errors import Interrupted
from qfleet.core.meters import Timer
from qfleet.core.status import Status, saved_status, write_status
from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.signals import StopSignals
from qfleet.envs.guard import Guard, log_error
from qfleet.learner.evaluations import DueEvaluations, policy_of
from qfleet.learner.metrics.board import Board
from qfleet.replay.channels.control import EvaluationResult


class LastEvaluations:
    def __init__(
        self, run: LiveRun, signals: StopSignals, on_status: Callable[[Status], None]
    ) -> None:
        self._run, self._signals, self._on_status = run, signals, on_status
        self._launch = launch = run.launch
        self._due = DueEvaluations(launch.folder, launch.settings)
        self._guard = Guard(self._before_call, self._note_error)
        self._policy = Policy(launch.settings, launch.spaces)
        self._status = saved_status(launch.folder)
        self._timer = Timer(period_seconds=0.5, starts_due=True)
        self._progress = ""

    def play(self) -> None:
        """Raises `Interrupted` at a signal or a stop. What is not done then stays due."""
        folder = self._launch.folder
        if not (last := load_checkpoint(folder, groups=["policy"])):
            return
        steps, updates = last.description["ingest"]["steps"], last.description["updates"]
        if not steps:
            return
        counters = steps, updates, last.description["ingest"]["seconds"]
        self._due.write(policy_of(self._launch.spaces, *counters, last.groups["policy"]))
        torch.set_num_threads(1)
        signal.signal(signal.SIGALRM, _raise_hung)
        with closing(Board(folder, self._launch.settings)) as board:
            for steps in self._due.steps():
                if evaluation := self._evaluate(steps):
                    board.add_evaluation(evaluation)
                    self._status.eval_score, self._status.eval_steps = evaluation.mean_score, steps
                    write_status(folder, self._status)
                    self._due.settle(evaluation)

    def _evaluate(self, steps: int) -> EvaluationResult | None:
        if not (due := self._due.load(steps)):
            return None
        self._policy.network.set_state(due.groups["policy"])
        self._policy.steps, episodes = steps, self._launch.settings.eval.episodes
        with closing(Evaluation(self._policy, episodes, steps, self._guard)) as evaluation:
            try:
                with self._signals.interrupting():
                    while not evaluation.is_over:
                        done = evaluation.finished_episodes
                        self._progress = f"step {steps:,}: {done} of {episodes} games"
                        self._show()
                        evaluation.step()
            finally:
                signal.alarm(0)
            return evaluation.result()

    def _before_call(self, is_starting: bool, longest_call_seconds: float) -> None:
        if not self._launch.settings.sync:  # There, a breakpoint may hold a call for ever.
            signal.alarm(round(self._launch.patience_seconds(is_starting, longest_call_seconds)))
        self._show()

    def _show(self) -> None:
        if self._timer.is_due():
            if self._run.is_stopping:
                raise Interrupted
            self._run.write("evaluation", self._progress)
            self._on_status(self._run.status())

    def _note_error(self, cause: str) -> None:
        self._status.env_errors += 1
        log_error(cause)


def _raise_hung(*_: object) -> None:
    raise TimeoutError("it hangs")
