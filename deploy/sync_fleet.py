"""`--sync`: the same loops take turns in this process, so their order depends on no clock."""

import math
import time
from contextlib import suppress

import torch

from ..actors.actor import Actor
from ..actors.evaluation import Evaluator
from ..learner.recovery import RecoveringLearner
from ..replay.connection import OUTAGES
from .live_runs import LiveRun
from .loops import IDLE_SECONDS, Loop, run_until_done, tick


class SyncFleet:
    def __init__(self, run: LiveRun) -> None:
        launch, address = run.job.launch, run.job.address
        torch.set_num_threads(launch.learner_threads)
        self._run = run
        self._arguments = launch.settings, launch.spaces, address
        self._learner = RecoveringLearner(
            launch.settings, launch.spaces, launch.folder, address, launch.device
        )
        self._actors: list[Actor] = []
        evaluates = launch.settings.eval.every_steps > 0
        self._evaluators = [Evaluator(*self._arguments, "evaluator")] if evaluates else []

    def advance(self) -> bool:
        self._seat(min(self._run.actors_wanted() or 0, self._run.job.launch.room_for_actors))
        loops: list[Loop] = [self._learner, *self._actors, *self._evaluators]
        worked = [tick(loop) for loop in loops]
        while self._actors and self._actors[-1].is_done:
            self._actors.pop()
        if not any(worked):
            time.sleep(IDLE_SECONDS)
        return not self._learner.is_done

    def stop(self) -> None:
        self._seat(0)
        with suppress(*OUTAGES):
            for actor in self._actors:
                actor.tick()
        self.close()

    def close(self) -> None:
        self._learner.stop()
        run_until_done(self._learner)

    def _seat(self, fleet_size: int) -> None:
        for slot in range(len(self._actors), fleet_size):
            self._actors.append(Actor(*self._arguments, str(slot), hold_seconds=math.inf))
        with suppress(*OUTAGES):
            self._run.control.seat_actors([str(slot) for slot in range(fleet_size)])
