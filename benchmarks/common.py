"""What the benchmarks with a real Redis and real games share."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from qfleet.actors.rollout import Rollout
from qfleet.agent.run_folder import RunFolder
from qfleet.agent.settings import Settings
from qfleet.deploy.locks import private_folder
from qfleet.deploy.servers import own_redis_address, start_redis, wait_for_redis
from qfleet.envs.registry import find_spaces
from qfleet.learner.learner import Learner
from qfleet.replay.connection import Address
from qfleet.replay.control import Seat
from qfleet.replay.segment import Segment, SegmentId


def keep_to_one_core() -> None:
    """Later threads and children too, so the emulator's thread and Redis share it."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)


@contextmanager
def new_redis(ip: str | None = None) -> Iterator[Address]:
    with (
        private_folder() as folder,
        closing(start_redis(folder, address := own_redis_address(folder, ip))) as server,
    ):
        wait_for_redis(server, address)
        yield address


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
    rollout = Rollout(settings, Seat(0, 1), 0, (SegmentId(2**63, i) for i in itertools.count()))
    return [segment for _ in range(steps // settings.games) for segment in rollout.step(None, 0)]
