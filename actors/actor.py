"""The acting loop: find its slot, pull weights, play, push segments."""

import itertools
import math
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from qfleet.core import Settings, Spaces
from qfleet.core.errors import Interrupted
from qfleet.core.meters import Timer
from qfleet.envs.registry import is_atari
from qfleet.replay.channels import OUTAGES, Address, SegmentStore, WeightsChannel
from qfleet.replay.channels.control import Assignment, Control, Infos
from qfleet.replay.segment import Segment, SegmentId

from .acting_policy import make_acting_policy
from .heartbeats import Heartbeats
from .rollout import Rollout

STEPS_PER_TICK = 64
# What an actor holds is lost if it dies, so a slow segment is sent before it is full.
HOLD_SECONDS = 5.0
# A tick that has taken this long has a slow simulator, and is given up if it is no longer wanted.
SLOW_TICK_SECONDS = 1.0


class Actor:
    """A tick may fail at any call to Redis. The next one carries on, with nothing lost.

    With `hold_seconds` infinite, what it plays and sends depends on no clock.
    """

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        address: Address,
        name: str,
        hold_seconds: float = HOLD_SECONDS,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._settings, self._spaces, self._name = settings, spaces, name
        self._hold_seconds, self._must_stop = hold_seconds, must_stop
        self._store, self._control = SegmentStore(address), Control(address)
        self._weights = WeightsChannel(address)
        self._heartbeats = Heartbeats(self._control, name, self._give_up_if_unwanted)
        self.news = self._heartbeats.news
        noise_rng = np.random.default_rng([settings.seed, *name.encode()])
        self._policy = make_acting_policy(settings, spaces, noise_rng)
        self._weights_steps: int | None = None
        self._signal: Mapping[str, float] = {}
        self._refresh_at_steps_played = 0
        incarnation = secrets.randbits(64)
        self._ids = (SegmentId(incarnation, sequence) for sequence in itertools.count())
        self._rollout: Rollout | None = None
        self._unsent: list[Segment] = []
        self._tick_started, self._info_timer = 0.0, Timer(period_seconds=0.5)
        self.is_done = False

    def tick(self) -> bool:
        """Play a few steps. False means that there was nothing to do."""
        self._tick_started, assignment = time.monotonic(), self._control.assignment(self._name)
        if self._rollout and self._rollout.assignment != assignment:
            self._close_envs()
        if self._rollout:
            self._unsent += self._rollout.cut_overdue(self._hold_seconds)
        self._send()
        if assignment is None:
            self._heartbeats.end()
            self.is_done = True
            return False
        self.news.slot = assignment.slot
        self._heartbeats.beat()
        steps, limit = self._store.progress()
        if steps >= limit:
            return False
        with self._heartbeats.busy.working():
            self._refresh_weights()
            try:
                self._play(self._rollout or self._start_envs(assignment, steps), steps)
            except Interrupted:
                self._close_envs()
            self._send()
        return True

    def close(self) -> None:
        self._close_envs()
        with suppress(*OUTAGES):
            self._send()
            self._heartbeats.end()

    def _start_envs(self, assignment: Assignment, steps: int) -> Rollout:
        # Loading many ROMs takes long. A simulator's guard announces its own starts.
        self._heartbeats.beat(is_starting=is_atari(self._settings.env))
        guard, hold_seconds = self._heartbeats.guard, self._hold_seconds
        task = self._settings, self._spaces
        self._rollout = Rollout(
            *task, assignment, steps, self._ids, self._signal, guard, hold_seconds
        )
        self._tick_started = time.monotonic()
        return self._rollout

    def _close_envs(self) -> None:
        """If a signal cuts this short, the next call closes the rest."""
        if self._rollout:
            self._unsent += self._rollout.abandon()
            with suppress(*OUTAGES):
                self._send()
            self._rollout.close()
            self._rollout = None

    def _play(self, rollout: Rollout, steps: int) -> None:
        policy, rollout.signal = None, self._signal
        if self._weights_steps is not None:
            policy, self.news.policy_lag_steps = self._policy, max(0, steps - self._weights_steps)
        for _ in range(0, STEPS_PER_TICK, len(rollout.numbers)):
            self._unsent += rollout.step(policy, steps)
            self.news.steps_played += rollout.last_steps
            if self._is_slow and self._hold_seconds < math.inf:
                break

    @property
    def _is_slow(self) -> bool:
        return time.monotonic() - self._tick_started > SLOW_TICK_SECONDS

    def _give_up_if_unwanted(self) -> None:
        if self._is_slow and (self._must_stop() or self._control.assignment(self._name) is None):
            raise Interrupted

    def _refresh_weights(self) -> None:
        """By steps played and not by the clock, so more actors alone make no more traffic."""
        if self.news.steps_played >= self._refresh_at_steps_played:
            if weights := self._weights.pull():
                self._policy.load_weights(weights.safetensors)
                self._weights_steps, self._signal = weights.steps, weights.signal
            self._refresh_at_steps_played = self.news.steps_played + self._settings.refresh_steps

    def _send(self) -> None:
        if self._unsent:
            self._store.push(*self._unsent)
            self._unsent.clear()
        self._heartbeats.send_env_errors()
        if self._rollout and self._info_timer.is_due() and (infos := self._rollout.take_infos()):
            self._control.send(Infos(numbers=infos))
