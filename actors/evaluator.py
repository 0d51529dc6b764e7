"""The evaluator: during training, it evaluates each policy that the learner offers."""

from collections.abc import Callable
from contextlib import suppress

from qfleet.agent.policy import Policy
from qfleet.core import Settings, Spaces
from qfleet.core.errors import Interrupted
from qfleet.replay.channels import OUTAGES, Address
from qfleet.replay.channels.control import Control

from .clips import ClipRecorder
from .evaluation import Evaluation
from .heartbeats import Heartbeats

_STEPS_PER_TICK = 8


class Evaluator:
    """It ends when the fleet is empty. An evaluation that it leaves unfinished stays due."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        address: Address,
        name: str,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._episodes = settings.eval.episodes
        self._must_stop = must_stop
        self._control = Control(address)
        self._heartbeats = Heartbeats(self._control, name, self._give_up_if_unwanted)
        self._policy = Policy(settings, spaces)
        self._clips = ClipRecorder(settings, spaces, address, self._heartbeats.guard)
        self._evaluation: Evaluation | None = None
        self.is_done = False

    def tick(self) -> bool:
        """Play a few steps. False means that there was nothing to do."""
        try:
            self._heartbeats.beat()
            self._give_up_if_unwanted()
            self._evaluation = self._evaluation or self._start_evaluation()
            if self._evaluation is None:
                self._clips.record_if_due()
                return False
            self._play(self._evaluation)
        except Interrupted:
            self.close()
            self.is_done = True
        return True

    def close(self) -> None:
        self._end_evaluation()
        with suppress(*OUTAGES):
            self._heartbeats.end()

    def _start_evaluation(self) -> Evaluation | None:
        if not (due := self._control.next_due_evaluation()):
            return None
        self._policy.steps, weights = due
        self._policy.load_weights(weights)
        return Evaluation(self._policy, self._episodes, self._policy.steps, self._heartbeats.guard)

    def _play(self, evaluation: Evaluation) -> None:
        for _ in range(_STEPS_PER_TICK):
            if evaluation.is_over:
                self._control.send(evaluation.result())
                self._end_evaluation()
                return
            evaluation.step()

    def _end_evaluation(self) -> None:
        if self._evaluation:
            self._evaluation.close()
            self._evaluation = None

    def _give_up_if_unwanted(self) -> None:
        if self._must_stop() or self._control.is_fleet_empty():
            raise Interrupted
