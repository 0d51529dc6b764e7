"""`qfleet join`: offers this machine's slots to a head, again after each restart of either."""

import logging
import time
from pathlib import Path

from qfleet.core import QfleetError
from qfleet.deploy.launch import Endpoint
from qfleet.deploy.locks import private_folder
from qfleet.deploy.processes import Child, child_command, end_workers
from qfleet.deploy.restarts import Service
from qfleet.deploy.signals import StopSignals

from .handshake import HANDSHAKE_SECONDS, check_versions, handshake
from .node import prepare_node

_SECONDS_TO_LEAVE = 3
_SECONDS_OF_A_GOOD_START = 120

logger = logging.getLogger(__name__)


def join(head: Endpoint, secret: str, slots: int) -> int:
    """Returns the exit code, at a signal or when the run has finished."""
    signals = StopSignals()
    with private_folder() as folder:
        member = _Member(head, secret, slots, folder)
        try:
            while not signals.received and member.look():
                time.sleep(HANDSHAKE_SECONDS)
        finally:
            member.leave(_SECONDS_TO_LEAVE)
    return signals.exit_code


class _Member:
    def __init__(self, head: Endpoint, secret: str, slots: int, folder: Path) -> None:
        self._head, self._secret, self._slots, self._folder = head, secret, slots, folder
        self._node: Service | None = None
        self._ray_address: str | None = None
        self._started_at, self._good_starts, self._is_waiting = 0.0, 0, False

    def look(self) -> bool:
        """Follow the head. False once its run has finished."""
        try:
            invitation, own_ip = handshake(self._head, self._secret)
        except OSError as error:
            if not self._is_waiting:
                logger.info("Waiting for %s to answer (%s)", self._head, error)
            self._is_waiting = True
            if self._node and not self._node.child.is_alive:
                self.leave()
            return True
        self._is_waiting = False
        check_versions(invitation.versions, "this machine")
        if invitation.is_finished:
            logger.info("The run has finished")
            return False
        if invitation.ray_address != self._ray_address:
            self.leave()
        if address := invitation.ray_address:
            self._ray_address, start = address, lambda: self._start_node(address, own_ip)
            self._node = self._node or Service("this machine's Ray", start, self._count_good_starts)
            try:
                self._node.keep_alive()
            except QfleetError as error:
                raise QfleetError(
                    f"{error}\nMachines must reach each other on all ports."
                ) from None
        return True

    def leave(self, wait_seconds: float = 0) -> None:
        """A node that has time to say that it is leaving is dropped at once."""
        if self._node:
            end_workers(self._node.child.process.pid)
            self._node.child.ask_to_end(wait_seconds)
            self._node.close()
            self._node = None

    def _start_node(self, ray_address: str, own_ip: str) -> Child:
        slots, self._started_at = self._slots, time.monotonic()
        logger.info("Joining %s with %d actor slot%s", self._head, slots, "s" * (slots > 1))
        command = child_command("ray.node_process", self._folder, ray_address, own_ip, slots)
        return Child(command, self._folder, prepare_node(self._folder, self._secret))

    def _count_good_starts(self) -> int:
        self._good_starts += time.monotonic() - self._started_at > _SECONDS_OF_A_GOOD_START
        return self._good_starts
