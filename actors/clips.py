"""Now and then during training, a short clip of the latest policy for TensorBoard."""

import io
import itertools
import logging
import time

from qfleet.agent.policy import Policy
from qfleet.core import QfleetError, Settings, Spaces
from qfleet.core.meters import Timer
from qfleet.core.user_code import blaming
from qfleet.envs.guard import Guard
from qfleet.envs.screens import show_env
from qfleet.replay.channels import Address, WeightsChannel
from qfleet.replay.channels.control import Clip, Control

from .render import render, write_gif

FIRST_WAIT_SECONDS = 180.0
MOST_SHARE_OF_TIME = 0.01
_MOST_STEPS = 150
# Waits grow, so that a long run's clips take little room.
_WAIT_GROWTH = 1.25

logger = logging.getLogger(__name__)


class ClipRecorder:
    def __init__(
        self, settings: Settings, spaces: Spaces, address: Address, guard: Guard | None = None
    ) -> None:
        self._guard = guard
        self._policy = Policy(settings, spaces)
        self._weights, self._control = WeightsChannel(address), Control(address)
        self._timer = Timer(FIRST_WAIT_SECONDS)

    def record_if_due(self) -> None:
        if not (self._timer.is_due() and (weights := self._weights.pull())):
            return
        started, wait_seconds = time.monotonic(), self._timer.period_seconds
        self._policy.load_weights(weights.safetensors)
        try:
            with blaming(f"drawing {self._policy.settings.env}"):
                gif = self._record(weights.steps, started + MOST_SHARE_OF_TIME * wait_seconds)
        except QfleetError as error:  # An environment that cannot be drawn can still be learned.
            logger.warning("No clip was recorded: %s", error)
        else:
            self._control.send(Clip(steps=weights.steps, gif=gif))
        paid_off_seconds = (time.monotonic() - started) / MOST_SHARE_OF_TIME
        self._timer = Timer(max(_WAIT_GROWTH * wait_seconds, paid_off_seconds))

    def _record(self, seed: int, deadline: float) -> bytes:
        with show_env(self._policy.settings, seed, self._guard) as env:
            pictures = (it for it, _ in itertools.islice(render(self._policy, env), _MOST_STEPS))
            in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, pictures)
            shown = itertools.chain([next(pictures)], in_time)
            write_gif(shown, env.steps_per_second, file := io.BytesIO())
        return file.getvalue()
