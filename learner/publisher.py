"""Sends the weights and the status, and hears from the fleet, on a thread of its own."""

from collections import deque
from collections.abc import Callable

from qfleet.core.status import Status
from qfleet.replay.channels.connection import Address
from qfleet.replay.channels.control import Clip, Control, EvaluationResult, Heartbeat
from qfleet.replay.channels.weights import Weights, WeightsChannel

from .background import Background
from .device.transfers import Download
from .dqn import finite_arrays


class Publisher:
    def __init__(self, address: Address, waits: bool, halves_weights: bool) -> None:
        self._halves_weights = halves_weights
        self._weights = WeightsChannel(address)
        self._control = Control(address)
        self._waits = waits
        self._weights_thread, self._status_thread = Background("weights"), Background("status")
        self.evaluations: deque[EvaluationResult] = deque()
        self.clips: deque[Clip] = deque()
        self.env_errors: deque[str] = deque()
        self.actors: list[Heartbeat] = []
        self.has_evaluator = False

    def send_weights(
        self, steps: int, signal: dict[str, float], download: Callable[[], Download]
    ) -> None:
        """Does nothing while the last ones are still on their way."""
        if self._weights_thread.is_idle():
            self._weights_thread.start(self._send_weights, steps, signal, download())
        if self._waits:
            self._weights_thread.wait()

    def send_status(self, status: Status, waits: bool) -> None:
        if waits or self._status_thread.is_idle():
            self._status_thread.start(self._exchange, status)
        if waits or self._waits:
            self._status_thread.wait()

    def close(self) -> None:
        self._weights_thread.close()
        self._status_thread.close()

    def _send_weights(self, steps: int, signal: dict[str, float], download: Download) -> None:
        weights = Weights.pack(steps, finite_arrays(download), self._halves_weights)
        self._weights.publish(weights._replace(signal=signal))

    def _exchange(self, status: Status) -> None:
        self._control.publish_status(status)
        self.evaluations += self._control.take_evaluations()
        if clip := self._control.take_clip():
            self.clips.append(clip)
        self.env_errors += self._control.take_env_errors()
        self.actors, self.has_evaluator = self._control.actors(), self._control.has_evaluator()
