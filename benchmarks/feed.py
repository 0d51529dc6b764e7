"""The whole learner fed from Redis on a CPU, against the same step on a fixed batch."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from common import new_learner, new_redis, random_play
from timing import rates_by_turns

from qfleet.agent.presets import PRESETS
from qfleet.agent.schedules import random_shifts
from qfleet.agent.settings import Settings, changed
from qfleet.learner.batches import BatchLoader
from qfleet.learner.dqn import DQN
from qfleet.learner.steps import EagerStep
from qfleet.replay.sampler import fetch_observations
from qfleet.replay.segment import Segment
from qfleet.replay.store import SegmentStore

CASES = {
    "quick": {},
    "fleet, batch 32": PRESETS["fleet"] | {"learner.batch-size": 32},
}


def compare(settings: Settings, segments: list[Segment], seconds: float) -> dict[str, float]:
    size = settings.learner.batch_size
    with new_redis() as address, new_learner(settings, address) as (learner, _):
        store = SegmentStore(address)
        for segment in segments:
            store.push(segment)
        while learner.tick(may_update=False):
            pass
        loader = BatchLoader(
            learner.ingest.ring, partial(fetch_observations, store, learner.dqn.spaces)
        )
        # Alike inputs cost less, so these are shifted and centred as the fed ones are.
        rng = np.random.default_rng(0)
        shifts = random_shifts(settings.learner, learner.ingest.steps, rng)
        batch = loader.load(learner.ingest.index.draw(size, rng), shifts)
        dqn = DQN(settings, learner.dqn.spaces, torch.device("cpu"))
        dqn.fit_inputs(batch.observations)
        dqn.begin_update(settings.learner.learning_rate)
        step, second_thread = EagerStep(dqn), ThreadPoolExecutor(1)
        prepared = step.stage(batch)

        def fixed() -> int:
            """As in the learner, the target network has the second core."""
            staging = second_thread.submit(step.stage, batch)
            step.run(prepared)
            staging.result()
            return size

        return rates_by_turns({"fixed": fixed, "fed": lambda: size * learner.tick()}, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    segments = random_play("pong", 10_240)
    for name, changes in CASES.items():
        unlimited = {"replay.ratio": 0, "replay.min-steps": 1000}
        settings = changed(Settings(env="pong"), changes | unlimited)
        fixed, fed = compare(settings, segments, options.seconds).values()
        print(f"{name}: {fed:,.0f} samples/s fed, {fixed:,.0f} fixed: {fed / fixed:.0%}")


if __name__ == "__main__":
    main()
