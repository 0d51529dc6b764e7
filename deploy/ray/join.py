"""`qfleet join`: offers this machine's slots to a head, again after each restart of either."""

import logging
import time
from pathlib import Path

from qfleet.core.errors import QfleetError
from qfleet.deploy.job import Endpoint
from qfleet.deploy.locks import private_folder
from qfleet.deploy.processes import Child, end_workers, python_module
from qfleet.deploy.supervise.restarts import describe_exit
from qfleet.deploy.supervise.signals import StopSignals

from .handshake import HANDSHAKE_SECONDS, check_versions, handshake
from .node import prepare_node

_SECONDS_TO_LEAVE = 3
_MOST_FAILED_STARTS = 5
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
            member.leave()
    return signals.exit_code


class _Member:
    def __init__(self, head: Endpoint, secret: str, slots: int, folder: Path) -> None:
        self._head = head
        self._secret = secret
        self._slots = slots
        self._folder = folder
        self._node: Child | None = None
        self._ray_address: str | None = None
        self._started_at = 0.0
        self._failed_starts = 0
        self._is_waiting = False

    def look(self) -> bool:
        """Follow the head. False once its run has finished."""
        if self._node:
            self._node.new_output()
        try:
            invitation, own_ip = handshake(self._head, self._secret)
        except OSError as error:
            if not self._is_waiting:
                logger.info("Waiting for %s to answer (%s)", self._head, error)
            self._is_waiting = True
            if self._node and not self._node.is_alive:
                self.leave()
            return True
        self._is_waiting = False
        check_versions(invitation.versions, "this machine")
        if invitation.is_finished:
            logger.info("The run has finished")
            return False
        if invitation.ray_address != self._ray_address:
            self.leave(wait_seconds=0)
            self._ray_address, self._failed_starts = invitation.ray_address, 0
        if self._node and (code := self._node.process.poll()) is not None:
            self._note_failure(self._node.last_words or describe_exit(code))
        if self._ray_address and not self._node:
            self._start_node(self._ray_address, own_ip)
        return True

    def leave(self, wait_seconds: float = _SECONDS_TO_LEAVE) -> None:
        """A node that has time to say that it is leaving is dropped at once."""
        if self._node:
            end_workers(self._node.process.pid)
            self._node.ask_to_end(wait_seconds)
            self._node.close()
            self._node = None

    def _start_node(self, ray_address: str, own_ip: str) -> None:
        arguments = str(self._folder), ray_address, own_ip, str(self._slots)
        command = python_module(f"{__package__}.node_process", *arguments)
        self._node = Child(command, self._folder, prepare_node(self._folder, self._secret))
        self._started_at = time.monotonic()
        logger.info(
            "Joining %s with %d actor slot%s", self._head, self._slots, "s" * (self._slots > 1)
        )

    def _note_failure(self, cause: str) -> None:
        self.leave()
        was_brief = time.monotonic() - self._started_at < _SECONDS_OF_A_GOOD_START
        self._failed_starts = self._failed_starts + 1 if was_brief else 0
        if self._failed_starts >= _MOST_FAILED_STARTS:
            raise QfleetError(
                f"this machine cannot stay in the Ray cluster at {self._ray_address}. Machines "
                f"must reach each other on all ports. Last time, {cause}"
            )
