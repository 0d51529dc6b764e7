"""Carries the learner through the loss of Redis: it saves, waits, and starts as it always does."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from qfleet.core import QfleetError, Settings, Spaces
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import State
from qfleet.replay.channels import OUTAGES, Address, RedisError

from .learner import Learner

logger = logging.getLogger(__name__)


@dataclass
class RecoveringLearner:
    settings: Settings
    spaces: Spaces
    folder: RunFolder
    address: Address
    device: str
    may_capture: bool = True
    learner: Learner | None = None
    is_finished: bool = False
    _is_stopping: bool = False

    @property
    def is_done(self) -> bool:
        return self.learner is None and (self._is_stopping or self.is_finished)

    def start(self) -> Learner:
        self.learner = Learner(
            self.settings, self.spaces, self.folder, self.address, self.device, self.may_capture
        )
        self.learner.start()
        return self.learner

    def stop(self) -> None:
        """Take in what has arrived, save and end. Safe in a signal handler."""
        self._is_stopping = True

    def report(self) -> None:
        """For a caller that holds the learner's turn back. Its next tick deals with any outage."""
        with suppress(*OUTAGES):
            if self.learner:
                self.learner.report()

    def tick(self) -> bool:
        with self._naming_a_full_disk():
            try:
                return self._tick()
            except OUTAGES as error:
                if not self._is_stopping:
                    logger.warning(
                        "Lost Redis (%s). The log will refill it.", str(error).strip(".")
                    )
                self._close("stopped" if self._is_stopping else "killed")
                return False
            except BaseException as error:
                with suppress(OSError):
                    # Any error but Redis's may have left the state unsound.
                    self._close("failed", saves=isinstance(error, RedisError))
                raise

    def _tick(self) -> bool:
        if self.learner is None and (self.is_done or not self.address.is_up()):
            return False
        learner, is_stopping = self.learner or self.start(), self._is_stopping
        worked = learner.tick(may_update=not is_stopping)
        self.is_finished = learner.is_finished
        if self.is_finished or (is_stopping and not worked):
            self._close("finished" if self.is_finished else "stopped")
        return worked

    def _close(self, state: State, saves: bool = True) -> None:
        try:
            if self.learner:
                self.learner.close(state, saves)
        finally:
            self.learner = None

    @contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise QfleetError(
                f"the disk that holds {self.folder.path} is full ({error.strerror}). The last "
                "checkpoint and the replay are kept; free some space, and the same command resumes"
            ) from None
