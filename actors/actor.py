"""The acting loop: follow orders, pull weights, play, push segments."""

import itertools
import os
import secrets

from ..agent.meters import BusyMeter, Timer
from ..agent.policy import Policy
from ..agent.settings import Settings
from ..replay.connection import Address
from ..replay.control import Control, Heartbeat
from ..replay.segment import SegmentId
from ..replay.store import SegmentStore
from ..replay.weights import WeightsChannel
from .rollout import Rollout

STEPS_PER_TICK = 64


class Actor:
    def __init__(self, settings: Settings, num_actions: int, address: Address, slot: int) -> None:
        self._settings = settings
        self._slot = slot
        self._store = SegmentStore(address)
        self._weights = WeightsChannel(address)
        self._control = Control(address)
        self._policy = Policy(settings, num_actions)
        self._has_weights = False
        incarnation = secrets.randbits(64)
        self._ids = (SegmentId(incarnation, sequence) for sequence in itertools.count())
        self._rollout: Rollout | None = None
        self._busy = BusyMeter()
        self._heartbeat_timer = Timer(period_seconds=1)
        self.is_done = False
        self._beat()

    def tick(self) -> bool:
        """Play a few steps. False means that there was nothing to do."""
        if self._heartbeat_timer.is_due():
            self._beat()
        orders = self._control.orders()
        if self._rollout and (orders.stop_actors or orders.fleet_size != self._rollout.fleet_size):
            for segment in self._rollout.abandon():
                self._store.push(segment)
            self._rollout = None
        if orders.stop_actors or self._slot >= orders.fleet_size:
            self._control.forget_actor(self._slot)
            self.is_done = True
            return False
        steps = self._store.pushed_steps()
        if steps >= orders.step_limit:
            return False
        with self._busy.working():
            self._rollout = self._rollout or Rollout(
                self._settings, self._slot, orders.fleet_size, steps, self._ids
            )
            self._play(self._rollout, steps)
        return True

    def _play(self, rollout: Rollout, steps: int) -> None:
        if weights := self._weights.pull():
            self._policy.load_weights(weights.safetensors)
            self._has_weights = True
        for _ in range(0, STEPS_PER_TICK, len(rollout.places)):
            for segment in rollout.step(self._policy if self._has_weights else None, steps):
                self._store.push(segment)

    def _beat(self) -> None:
        self._control.beat(self._slot, Heartbeat(pid=os.getpid(), busy_share=self._busy.share()))
