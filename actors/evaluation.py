"""The evaluator: during training, it plays a match with each policy that the learner offers."""

from collections.abc import Callable
from contextlib import suppress

from ..agent.errors import Interrupted
from ..agent.policy import Policy
from ..agent.settings import Settings
from ..agent.spaces import Spaces
from ..replay.connection import OUTAGES, Address
from ..replay.control import Control, Evaluation
from .clips import ClipRecorder
from .match import Match
from .pulse import Pulse

_STEPS_PER_TICK = 8


class Evaluator:
    """It ends when the fleet is empty. A match that it leaves unfinished stays due."""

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
        self._pulse = Pulse(self._control, name, self._give_up_if_unwanted)
        self._policy = Policy(settings, spaces)
        self._clips = ClipRecorder(settings, spaces, address, self._pulse.guard)
        self._match: Match | None = None
        self.is_done = False

    def tick(self) -> bool:
        """Play a few steps. False means that there was nothing to do."""
        try:
            self._pulse.beat()
            self._give_up_if_unwanted()
            self._match = self._match or self._start_match()
            if self._match is None:
                self._clips.record_if_due()
                return False
            self._play(self._match)
        except Interrupted:
            self.close()
            self.is_done = True
        return True

    def close(self) -> None:
        self._end_match()
        with suppress(*OUTAGES):
            self._pulse.end()

    def _start_match(self) -> Match | None:
        if not (due := self._control.next_due_evaluation()):
            return None
        self._policy.steps, weights = due
        self._policy.load_weights(weights)
        return Match(self._policy, self._episodes, self._policy.steps, self._pulse.guard)

    def _play(self, match: Match) -> None:
        for _ in range(_STEPS_PER_TICK):
            if match.is_over:
                result = Evaluation(
                    steps=self._policy.steps, scores=match.scores, png=match.picture()
                )
                self._control.send_evaluation(result)
                self._end_match()
                return
            match.step()

    def _end_match(self) -> None:
        if self._match:
            self._match.close()
            self._match = None

    def _give_up_if_unwanted(self) -> None:
        if self._must_stop() or self._control.is_fleet_empty():
            raise Interrupted
