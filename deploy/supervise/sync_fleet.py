"""`--sync`: the same loops take turns in this process, so their order depends on no clock."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from qfleet.actors.actor import Actor
from qfleet.actors.evaluator import Evaluator
from qfleet.core.meters import Timer
from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.loops import IDLE_SECONDS, Loop, run_until_done, tick
from qfleet.learner.recovery import RecoveringLearner
from qfleet.replay.channels import OUTAGES


class SyncFleet:
    def __init__(self, run: LiveRun, must_stop: Callable[[], bool]) -> None:
        launch, address = run.launch, run.launch.address
        torch.set_num_threads(launch.learner_threads)
        self._run, self._must_stop = run, must_stop
        self._arguments = launch.settings, launch.spaces, address
        self._learner = RecoveringLearner(
            launch.settings, launch.spaces, launch.folder, address, launch.device
        )
        self._actors: list[Actor] = []
        self._evaluator: Evaluator | None = None
        self._report_timer = Timer(period_seconds=1)

    def advance(self) -> bool:
        self._assign(min(self._run.actors_wanted() or 0, self._run.launch.room_for_actors))
        # The others wait for an evaluation, so that none is ever skipped or left far behind.
        if self._evaluator and tick(self._evaluator):
            if self._report_timer.is_due():
                self._learner.report()
            return True
        loops: list[Loop] = [self._learner, *self._actors]
        worked = [tick(loop) for loop in loops]
        while self._actors and self._actors[-1].is_done:
            self._actors.pop()
        if not any(worked):
            time.sleep(IDLE_SECONDS)
        return not self._learner.is_done

    def close(self) -> None:
        for loop in [*self._actors, self._evaluator]:
            if loop:
                loop.close()
        self._learner.stop()
        run_until_done(self._learner)

    stop = close

    def _assign(self, fleet_size: int) -> None:
        for slot in range(len(self._actors), fleet_size):
            self._actors.append(Actor(*self._arguments, str(slot), math.inf, self._must_stop))
        if self._evaluator and self._evaluator.is_done:
            self._evaluator = None
        if fleet_size and self._run.launch.has_evaluator and not self._evaluator:
            self._evaluator = Evaluator(*self._arguments, "evaluator", self._must_stop)
        with suppress(*OUTAGES):
            self._run.control.assign_actors([str(slot) for slot in range(fleet_size)])
