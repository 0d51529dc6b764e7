"""Sends the weights and the status, and hears from the fleet, on a thread of its own."""

from collections import deque
from collections.abc import Callable

from qfleet.core.status import Status
from qfleet.replay.channels import Address
from qfleet.replay.channels.control import Control, Heartbeat, Message
from qfleet.replay.channels.weights import Weights, WeightsChannel

from .background import Background
from .device.transfers import Download
from .dqn import finite_arrays


class Publisher:
    def __init__(self, address: Address, waits: bool, halves_weights: bool) -> None:
        self._waits, self._halves_weights = waits, halves_weights
        self._weights, self._control = WeightsChannel(address), Control(address)
        self._weights_thread, self._status_thread = Background("weights"), Background("status")
        self.mail: deque[Message] = deque()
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
        self.mail += self._control.take_mail()
        self.actors, self.has_evaluator = self._control.actors(), self._control.has_evaluator()
