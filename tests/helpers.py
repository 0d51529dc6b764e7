import itertools
import secrets
from dataclasses import replace

import numpy as np

from qfleet.actors.actor import Actor
from qfleet.agent.batch import Batch
from qfleet.agent.config import to_settings
from qfleet.agent.run_folder import RunFolder
from qfleet.envs.registry import count_actions
from qfleet.learner.learner import Learner
from qfleet.replay.builder import SegmentBuilder, Source
from qfleet.replay.control import Control
from qfleet.replay.segment import Ending, SegmentId

SMALL = {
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


def fresh(address):
    """The same server under a new prefix: to a run, an empty Redis."""
    return replace(address, prefix=f"{secrets.token_hex(4)}:")


def new_ids():
    actor = secrets.randbits(64)
    return (SegmentId(actor, sequence) for sequence in itertools.count())


def random_frames(count, rng):
    return rng.integers(256, size=(count, 84, 84), dtype=np.uint8)


def random_batch(size=8, heads=2, num_actions=3, seed=0):
    rng = np.random.default_rng(seed)
    return Batch(
        observations=random_frames(4 * size, rng).reshape(size, 4, 84, 84),
        actions=rng.integers(num_actions, size=size),
        returns=rng.normal(size=(size, heads)).astype(np.float32),
        discounts=np.full(size, 0.9, np.float32),
        next_observations=random_frames(4 * size, rng).reshape(size, 4, 84, 84),
        importance_weights=np.ones(size, np.float32),
    )


def cut_into_segments(frames, rewards, ending, segment_steps, n_steps, ids):
    """One episode, which starts at frames[0]. The action of step t is t % 3."""
    first_observation = np.concatenate([np.zeros_like(frames[:1]).repeat(3, axis=0), frames[:1]])
    builder = SegmentBuilder(Source(ids, 0, 0, 0.0), first_observation, segment_steps, n_steps)
    segments = []
    for t, reward in enumerate(rewards):
        is_last = t == len(rewards) - 1 and ending != Ending.ABANDONED
        segments.append(
            builder.add(t % 3, reward, frames[t + 1], ending if is_last else Ending.CONTINUES)
        )
    segments.append(builder.abandon())
    return [segment for segment in segments if segment]


class Pipeline:
    """The real actors and learner on a real Redis, stepped by hand."""

    def __init__(self, settings, path, address, actors=1):
        path.mkdir(exist_ok=True)
        self.address = fresh(address)
        self.folder = RunFolder(path)
        self.control = Control(self.address)
        self.control.order("fleet_size", actors)
        num_actions = count_actions(settings)
        self.learner = Learner(settings, num_actions, self.folder, self.address, "cpu").__enter__()
        self.actors = [Actor(settings, num_actions, self.address, slot) for slot in range(actors)]

    def tick(self):
        return any([self.learner.tick(), *[actor.tick() for actor in self.actors]])

    def run_to(self, steps):
        idle_ticks = 0
        while self.learner.ingest.steps < steps:
            idle_ticks = 0 if self.tick() else idle_ticks + 1
            assert idle_ticks < 3, "actors and learner are waiting for each other"
        return self

    def stop(self):
        self.control.order("stop_actors")
        for actor in self.actors:
            actor.tick()
        self.control.order("stop_learner")
        while not self.learner.is_done:
            self.learner.tick()
        self.learner.__exit__(None, None, None)
        return self

    def kill(self):
        """Lets go of the files without saving."""
        self.learner._is_in_tick = True
        self.learner.__exit__(SystemExit, SystemExit(), None)
        return self


def assert_same_arrays(first, second):
    assert first.keys() == second.keys()
    for name, value in first.items():
        if isinstance(value, dict):
            assert_same_arrays(value, second[name])
        else:
            np.testing.assert_array_equal(value, second[name], err_msg=name)
