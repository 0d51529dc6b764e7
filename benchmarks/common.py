"""What the benchmarks with a real Redis and real games share."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qfleet.actors.rollout import Rollout
from qfleet.core import Settings
from qfleet.core.run_folder import RunFolder
from qfleet.envs.registry import find_spaces
from qfleet.learner.learner import Learner
from qfleet.replay.channels import Address
from qfleet.replay.channels.control import Assignment
from qfleet.replay.segment import Segment, SegmentId


@contextmanager
def new_learner(settings: Settings, address: Address) -> Iterator[tuple[Learner, RunFolder]]:
    with tempfile.TemporaryDirectory() as path:
        (folder := RunFolder(Path(path))).write_settings(settings)
        learner = Learner(settings, find_spaces(settings), folder, address, "cpu")
        try:
            yield learner, folder
        finally:
            learner.close("stopped", saves=False)


def random_play(game: str, steps: int) -> list[Segment]:
    settings = Settings(env=game)
    rollout = Rollout(
        settings,
        find_spaces(settings),
        Assignment(0, 1),
        0,
        (SegmentId(2**63, i) for i in itertools.count()),
    )
    return [segment for _ in range(steps // settings.games) for segment in rollout.step(None, 0)]
