"""The policies whose evaluation is due, and the best of those that have had theirs.

They wait in the run folder, so that neither a slow evaluator nor a stop skips one.
"""

import io
import logging
import math
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from ..agent.arrays import Array
from ..agent.checkpoints import Checkpoint, load_best, read_file, write_file
from ..agent.errors import Damaged
from ..agent.run_folder import RunFolder
from ..agent.settings import Settings
from ..agent.spaces import Spaces
from ..replay.control import Evaluation

logger = logging.getLogger(__name__)


class DueEvaluations:
    def __init__(self, folder: RunFolder, settings: Settings, spaces: Spaces) -> None:
        self._folder, self._spaces = folder, spaces
        self._first_updates = settings.learner.publish_updates

    def steps(self) -> list[int]:
        paths = self._folder.due_policies.glob("[0-9]" * 16 + ".safetensors")
        return sorted(int(path.stem) for path in paths)

    def add(self, steps: int, updates: int, policy: dict[str, Array]) -> None:
        description = self._spaces.to_description() | {"steps": steps, "updates": updates}
        write_file(self._folder, self._path(steps), Checkpoint(description, {"policy": policy}))

    def load(self, steps: int) -> Checkpoint | None:
        try:
            return read_file(self._folder, self._path(steps))
        except Damaged as error:
            logger.warning("%s; its evaluation is left out", error)
            self.remove(steps)
            return None

    def remove(self, steps: int) -> None:
        self._path(steps).unlink(missing_ok=True)

    def settle(self, evaluation: Evaluation) -> None:
        """Keeps the policy if it is the best. The first weights only start the curve."""
        due, score = self.load(evaluation.steps), evaluation.mean_score
        if due and due.description["updates"] > self._first_updates and score >= self._best_score():
            best = Checkpoint(due.description | {"score": score}, due.groups)
            write_file(self._folder, self._folder.best_policy, best)
        self.remove(evaluation.steps)

    def _best_score(self) -> float:
        try:
            best = load_best(self._folder)
        except Damaged as error:
            logger.warning("%s, and is replaced", error)
            best = None
        return float(best.description["score"]) if best else -math.inf

    def _path(self, steps: int) -> Path:
        return self._folder.due_policies / f"{steps:016d}.safetensors"


def chart_evaluation(writer: SummaryWriter, evaluation: Evaluation) -> None:
    writer.add_scalar("eval/score", evaluation.mean_score, evaluation.steps)
    if evaluation.png:
        pixels = np.asarray(Image.open(io.BytesIO(evaluation.png), formats=["PNG"]))
        writer.add_image("eval/values", pixels, evaluation.steps, dataformats="HWC")
