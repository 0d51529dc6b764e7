"""`--sync`: the same loops take turns in this process, so their order depends on no clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..actors.actor import Actor
from ..actors.evaluation import Evaluator
from ..learner.learner import Learner
from ..replay.connection import Address
from ..replay.control import Control
from .launch import Launch
from .loops import IDLE_SECONDS, Loop, run_until_done


class SyncFleet:
    def __init__(self, launch: Launch, address: Address, learner: Learner) -> None:
        self._arguments = launch.settings, launch.num_actions, address
        self._control = Control(address)
        self._learner = learner
        self._actors: list[Actor] = []
        self._evaluators = [Evaluator(*self._arguments)] if launch.settings.eval.every_steps else []

    def advance(self, fleet_size: int) -> bool:
        for slot in range(len(self._actors), fleet_size):
            self._actors.append(Actor(*self._arguments, slot))
        loops: list[Loop] = [self._learner, *self._actors, *self._evaluators]
        worked = [loop.tick() for loop in loops]
        del self._actors[fleet_size:]
        if not any(worked):
            time.sleep(IDLE_SECONDS)
        return not self._learner.is_done

    def stop(self) -> None:
        self._control.order("stop_actors")
        for actor in self._actors:
            run_until_done(actor)
        self._control.order("stop_learner")
        run_until_done(self._learner)


@contextmanager
def sync_fleet(launch: Launch, address: Address) -> Iterator[SyncFleet]:
    torch.set_num_threads(launch.learner_threads)
    with Learner(
        launch.settings, launch.num_actions, launch.folder, address, launch.device
    ) as learner:
        yield SyncFleet(launch, address, learner)
