import itertools
import math
import secrets
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from qfleet.actors.actor import Actor
from qfleet.core import Spaces
from qfleet.core.checkpoints import saved_spaces
from qfleet.core.config import to_settings
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.loops import tick
from qfleet.deploy.plan.recipe import settle
from qfleet.deploy.supervise.servers import start_redis, wait_for_redis
from qfleet.envs.registry import find_spaces
from qfleet.exploration.rules import ReplayRules
from qfleet.learner.device.batches import BatchLoader, RawBatch
from qfleet.learner.device.frame_cache import FrameCache
from qfleet.learner.device.transfers import Download
from qfleet.learner.dqn import finite_arrays
from qfleet.learner.recovery import RecoveringLearner
from qfleet.replay.builder import SegmentBuilder
from qfleet.replay.channels import Control
from qfleet.replay.log import SegmentLog
from qfleet.replay.segment import Ending, Segment, SegmentId

ROOT = Path(__file__).parents[1]
CATCH = Spaces(num_actions=3)
CPU = torch.device("cpu")
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]
SMALL = {
    "sync": True,
    "env": "catch",
    "games": 4,
    "learner.batch-size": 16,
    "learner.optimizer": "adam",
    "replay.capacity": 2000,
    "replay.min-steps": 200,
    "replay.ratio": 1,
    "replay.segment-steps": 16,
}


def small_settings(changes=None):
    return to_settings(SMALL | (changes or {}))


def preset_settings(env, changes=None):
    """As `qfleet train` would settle them."""
    return settle({"env": env, "sync": True, "device": "cpu"} | (changes or {}), saved=None)


def fresh(address):
    """The same server under a new prefix: to a run, an empty Redis."""
    return replace(address, prefix=f"{secrets.token_hex(4)}:")


@contextmanager
def running_redis(folder, address):
    with closing(start_redis(folder, address)) as server:
        wait_for_redis(server, address)
        yield server


def new_ids():
    actor = secrets.randbits(64)
    return (SegmentId(actor, sequence) for sequence in itertools.count())


def random_frames(count, rng):
    return rng.integers(256, size=(count, 84, 84), dtype=np.uint8)


def random_batch(size=8, heads=2, num_actions=3, seed=0, device=CPU):
    rng = np.random.default_rng(seed)
    arrays = RawBatch(
        observations=random_frames(4 * size, rng).reshape(size, 4, 84, 84),
        actions=rng.integers(num_actions, size=size),
        returns=rng.normal(size=(size, heads)).astype(np.float32),
        discounts=np.full((size, heads), 0.9, np.float32),
        bounds=np.full((size, heads), -np.inf, np.float32),
        head_weights=np.ones((size, heads), np.float32),
        next_observations=random_frames(4 * size, rng).reshape(size, 4, 84, 84),
        importance_weights=np.ones(size, np.float32),
        shifts=rng.integers(-2, 3, size=(size, 2)),
    )
    return RawBatch(*(torch.as_tensor(array, device=device) for array in arrays))


def fetch_batch(store, draw, spaces=CATCH):
    """From Redis, as NumPy arrays."""
    loader = BatchLoader(FrameCache(spaces, 0, CPU), store, ReplayRules())
    batch = loader.load(draw, np.zeros((len(draw.transitions), 2), int))
    return RawBatch(*(tensor.numpy() for tensor in batch))


def update(dqn, batch, learning_rate=1e-3):
    dqn.begin_update(learning_rate)
    readings = dqn.descend(*dqn.loss(dqn.prepare(batch)))
    return SimpleNamespace(**finite_arrays(Download(readings, dqn.device)))


def held_transitions(pipeline):
    """Those that can still be drawn, oldest first."""
    return every_step(pipeline.learner.ingest.index)


def every_step(index):
    draw = index.draw(400 * len(index), np.random.default_rng(0))
    return draw.transitions[np.unique(draw.numbers, return_index=True)[1]]


def state_of(dqn):
    return {name: finite_arrays(download) for name, download in dqn.get_state().items()}


def cut_into_segments(frames, rewards, ending, segment_steps, n_steps, ids, early_cuts=()):
    """One episode, which starts at frames[0]. The action of step t is t % 3."""
    first_observation = np.concatenate([np.zeros_like(frames[:1]).repeat(3, axis=0), frames[:1]])
    builder = SegmentBuilder(CATCH, ids, 0, 0, segment_steps, n_steps)
    builder.begin_episode(first_observation)
    segments = []
    for t, reward in enumerate(rewards):
        is_last = t == len(rewards) - 1 and ending != Ending.ABANDONED
        segments.append(
            builder.add(t % 3, reward, frames[t + 1], ending if is_last else Ending.CONTINUES)
        )
        if t in early_cuts:
            segments.append(builder.cut_overdue(hold_seconds=0))
    segments.append(builder.abandon())
    return [segment for segment in segments if segment]


class Pipeline:
    """The real actors and learner on a real Redis, stepped by hand."""

    def __init__(self, settings, path, address, actors=1, is_fresh=True):
        path.mkdir(exist_ok=True)
        self.address = fresh(address) if is_fresh else address
        self.folder = RunFolder(path)
        self.folder.write_settings(settings)
        self.control = Control(self.address)
        self.names = [str(slot) for slot in range(actors)]
        self.control.assign_actors(self.names)
        shared = settings, find_spaces(settings)
        self.actors = [Actor(*shared, self.address, name, math.inf) for name in self.names]
        self.loop = RecoveringLearner(*shared, self.folder, self.address, "cpu")
        self.loop.start()
        self.learner = self.loop.learner

    def tick(self):
        worked = self.loop.tick()
        self.learner = self.loop.learner or self.learner
        self.control.assign_actors(self.names)
        return any([worked, *map(tick, self.actors)])

    def run_to(self, steps):
        idle_ticks = 0
        while self.learner.ingest.steps < steps:
            idle_ticks = 0 if self.tick() else idle_ticks + 1
            assert idle_ticks < 5, "actors and learner are waiting for each other"
        return self

    def stop(self):
        self.control.assign_actors([])
        for actor in self.actors:
            actor.tick()
        self.loop.stop()
        while not self.loop.is_done:
            self.loop.tick()
        return self

    def kill(self):
        """Lets go of the files without saving."""
        self.learner.close("killed", saves=False)
        return self


def assert_same_arrays(first, second):
    assert first.keys() == second.keys()
    for name, value in first.items():
        if isinstance(value, dict):
            assert_same_arrays(value, second[name])
        else:
            np.testing.assert_array_equal(value, second[name], err_msg=name)


def logged_segments(folder):
    spaces = saved_spaces(folder)
    return [
        Segment.decode(it.encoded_segment, spaces) for it in SegmentLog(folder.replay).records()
    ]


def assert_log_counts_each_segment_once(folder, steps):
    segments = logged_segments(folder)
    assert len({segment.id for segment in segments}) == len(segments)
    assert sum(segment.new_steps for segment in segments) == steps > 0
