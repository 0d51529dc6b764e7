"""Where scalars and pictures go: to TensorBoard, and the scalars to the user's callback too."""

import io
import time
from collections.abc import Mapping

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from qfleet.core import Settings
from qfleet.core.run_folder import RunFolder
from qfleet.replay.channels.control import EvaluationResult

from .callbacks import Callback, users_callbacks


class Board:
    def __init__(
        self, folder: RunFolder, settings: Settings, purge_step: int | None = None
    ) -> None:
        self._callbacks: list[Callback] = [self._write, *users_callbacks(settings, folder)]
        # TensorBoard reads the files in the order of their names, which begin with the second.
        while any(folder.tensorboard.glob(f"*.{int(time.time())}.*")):
            time.sleep(0.05)
        self.writer = SummaryWriter(str(folder.tensorboard), purge_step=purge_step, flush_secs=5)
        self.close = self.writer.close

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        for callback in self._callbacks:
            callback(step, {tag: float(value) for tag, value in scalars.items()})

    def add_evaluation(self, evaluation: EvaluationResult) -> None:
        self.add_scalars(evaluation.steps, {"eval/score": evaluation.mean_score})
        if evaluation.png:
            self.add_picture(evaluation.steps, "eval/values", evaluation.png)

    def add_picture(self, step: int, tag: str, encoded: bytes) -> None:
        """`add_video` would want a GIF's pictures, and MoviePy to make the same GIF of them."""
        width, height = Image.open(io.BytesIO(encoded), formats=["GIF", "PNG"]).size
        image = Summary.Image(width=width, height=height, encoded_image_string=encoded)
        assert self.writer.file_writer
        self.writer.file_writer.add_summary(Summary(value=[{"tag": tag, "image": image}]), step)

    def _write(self, step: int, scalars: Mapping[str, float]) -> None:
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, step)
