"""The acting loop: find its seat, pull weights, play, push segments."""

import itertools
import secrets

import numpy as np

from ..agent.settings import Settings
from ..agent.spaces import Spaces
from ..replay.connection import Address
from ..replay.control import Control, Seat
from ..replay.segment import Segment, SegmentId
from ..replay.store import SegmentStore
from ..replay.weights import WeightsChannel
from .acting_policy import make_acting_policy
from .pulse import Pulse
from .rollout import Rollout

STEPS_PER_TICK = 64
# What an actor holds is lost if it dies, so a slow game's segment is sent before it is full.
HOLD_SECONDS = 5.0
_SECONDS_TO_LOAD_A_GAME = 0.5


class Actor:
    """A tick may fail at any call to Redis. The next one carries on, with nothing lost."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        address: Address,
        name: str,
        hold_seconds: float = HOLD_SECONDS,
    ) -> None:
        self._settings = settings
        self._name = name
        self._hold_seconds = hold_seconds
        self._store = SegmentStore(address)
        self._weights = WeightsChannel(address)
        self._control = Control(address)
        self._pulse = Pulse(self._control, name)
        noise_rng = np.random.default_rng([settings.seed, *name.encode()])
        self._policy = make_acting_policy(settings, spaces, noise_rng)
        self._weights_steps: int | None = None
        self._is_searching = True
        self._refresh_at_steps_played = 0
        incarnation = secrets.randbits(64)
        self._ids = (SegmentId(incarnation, sequence) for sequence in itertools.count())
        self._rollout: Rollout | None = None
        self._unsent: list[Segment] = []
        self.is_done = False

    def tick(self) -> bool:
        """Play a few steps. False means that there was nothing to do."""
        seat = self._control.seat(self._name)
        if self._rollout and self._rollout.seat != seat:
            self._unsent += self._rollout.abandon()
            self._rollout = None
        if self._rollout:
            self._unsent += self._rollout.cut_overdue(self._hold_seconds)
        self._send()
        if seat is None:
            self._control.forget(self._name)
            self.is_done = True
            return False
        self._pulse.beat(seat.slot)
        steps, limit = self._store.progress()
        if steps >= limit:
            return False
        with self._pulse.busy.working():
            self._refresh_weights()
            self._play(self._rollout or self._start_games(seat, steps), steps)
            self._send()
        return True

    def _start_games(self, seat: Seat, steps: int) -> Rollout:
        games = self._settings.games / seat.fleet_size
        self._pulse.beat(seat.slot, extra_seconds=games * _SECONDS_TO_LOAD_A_GAME)
        self._rollout = Rollout(self._settings, seat, steps, self._ids, self._is_searching)
        return self._rollout

    def _play(self, rollout: Rollout, steps: int) -> None:
        policy, rollout.is_searching = None, self._is_searching
        if self._weights_steps is not None:
            policy, self._pulse.policy_lag_steps = self._policy, max(0, steps - self._weights_steps)
        for _ in range(0, STEPS_PER_TICK, len(rollout.numbers)):
            self._unsent += rollout.step(policy, steps)
            self._pulse.steps_played += len(rollout.numbers)

    def _refresh_weights(self) -> None:
        """By steps played and not by the clock, so more actors alone make no more traffic."""
        if self._pulse.steps_played >= self._refresh_at_steps_played:
            if weights := self._weights.pull():
                self._policy.load_weights(weights.safetensors)
                self._weights_steps, self._is_searching = weights.steps, weights.is_searching
            self._refresh_at_steps_played = self._pulse.steps_played + self._settings.refresh_steps

    def _send(self) -> None:
        if self._unsent:
            self._store.push(*self._unsent)
            self._unsent.clear()
