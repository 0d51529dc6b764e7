"""Writes checkpoints on a second thread, so that a slow disk does not hold up training."""

from collections.abc import Callable

from qfleet.core.checkpoints import Checkpoint, save_checkpoint
from qfleet.core.meters import Timer
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import Status, write_status
from qfleet.replay.log import SegmentLog

from .background import Background

# The wait doubles from here up to the setting, so that a run that keeps being killed still gains.
_FIRST_WAIT_SECONDS = 15.0
# After a kill the count model learns again every frame since the checkpoint, which takes time.
MOST_UNSAVED_STEPS = 400_000


class Saver:
    def __init__(
        self, folder: RunFolder, log: SegmentLog, saved_serial: int, period_seconds: float
    ) -> None:
        self._folder = folder
        self._log = log
        self._saved_serial = saved_serial
        self._period_seconds = period_seconds
        self._timer = Timer(min(_FIRST_WAIT_SECONDS, period_seconds))
        self._writer = Background("saver")

    def is_due(self, unsaved_steps: int) -> bool:
        """Also raises the error of a write that has failed."""
        is_far_behind = unsaved_steps >= MOST_UNSAVED_STEPS
        if not (self._writer.is_idle() and (is_far_behind or self._timer.is_due())):
            return False
        self._timer = Timer(min(2 * self._timer.period_seconds, self._period_seconds))
        return True

    def start(self, collect: Callable[[], Checkpoint], oldest_serial_in_window: int) -> None:
        self._writer.start(self._write, collect, oldest_serial_in_window)

    def note_status(self, status: Status) -> None:
        if self._writer.is_idle():
            self._writer.start(write_status, self._folder, status)

    def wait(self) -> None:
        self._writer.wait()

    def close(self) -> None:
        self._writer.close()

    def _write(self, collect: Callable[[], Checkpoint], oldest_serial_in_window: int) -> None:
        checkpoint = collect()
        save_checkpoint(self._folder, checkpoint)
        # The checkpoint before this one is kept, and would catch up along the log from its place.
        self._log.prune(min(oldest_serial_in_window, self._saved_serial))
        self._saved_serial = checkpoint.description["ingest"]["next_serial"]
