"""Where scalars and pictures go: to TensorBoard, and the scalars to the user's callback too."""

import io
import time
from collections.abc import Mapping

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from qfleet.core import Settings
from qfleet.core.run_folder import RunFolder
from qfleet.replay.channels.control import EvaluationResult

from .callbacks import Callback, users_callbacks


class Board:
    """It names its own file, since TensorBoard's writers put the host's name in theirs."""

    def __init__(
        self, folder: RunFolder, settings: Settings, purge_step: int | None = None
    ) -> None:
        self._callbacks: list[Callback] = [self._write, *users_callbacks(settings, folder)]
        folder.tensorboard.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        file = (folder.tensorboard / f"events.out.tfevents.{time.time():.6f}").open("xb")
        self._records = RecordWriter(file)
        self.flush, self.close = file.flush, file.close
        self._add_event(file_version="brain.Event:2")
        if purge_step is not None:
            self._add_event(step=purge_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, summary: Summary) -> None:
        self._add_event(step=step, summary=summary)

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        for callback in self._callbacks:
            callback(step, {tag: float(value) for tag, value in scalars.items()})

    def add_evaluation(self, evaluation: EvaluationResult) -> None:
        scalars = {"eval/score": evaluation.mean_score} | evaluation.scalars
        self.add_scalars(evaluation.steps, scalars)
        if evaluation.png:
            self.add_picture(evaluation.steps, "eval/values", evaluation.png)
        self.flush()

    def add_picture(self, step: int, tag: str, encoded: bytes) -> None:
        width, height = Image.open(io.BytesIO(encoded), formats=["GIF", "PNG"]).size
        image = Summary.Image(width=width, height=height, encoded_image_string=encoded)
        self.add(step, Summary(value=[{"tag": tag, "image": image}]))

    def _write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self.add(step, Summary(value=values))

    def _add_event(self, **fields: object) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
