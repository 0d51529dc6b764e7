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


class Saver(Background):
    def __init__(
        self, folder: RunFolder, log: SegmentLog, saved_serial: int, period_minutes: float
    ) -> None:
        super().__init__("saver")
        self._folder, self._log, self._saved_serial = folder, log, saved_serial
        self._period_seconds = 60 * period_minutes
        self._timer = Timer(min(_FIRST_WAIT_SECONDS, self._period_seconds))

    def is_due(self, unsaved_steps: int) -> bool:
        """Also raises the error of a write that has failed."""
        is_far_behind = unsaved_steps >= MOST_UNSAVED_STEPS
        if not (self.is_idle() and (is_far_behind or self._timer.is_due())):
            return False
        self._timer = Timer(min(2 * self._timer.period_seconds, self._period_seconds))
        return True

    def note_status(self, status: Status) -> None:
        if self.is_idle():
            self.start(write_status, self._folder, status)

    def write(self, collect: Callable[[], Checkpoint], oldest_serial_in_window: int) -> None:
        checkpoint = collect()
        save_checkpoint(self._folder, checkpoint)
        # The checkpoint before this one is kept, and would catch up along the log from its place.
        self._log.prune(min(oldest_serial_in_window, self._saved_serial))
        self._saved_serial = checkpoint.description["ingest"]["next_serial"]
