"""The longest pause in training, and the size of a checkpoint, with the Nature network."""

import argparse
import time

import torch
from common import new_learner

from qfleet.actors.actor import Actor
from qfleet.core.presets import PRESETS
from qfleet.core.settings import Settings, changed
from qfleet.deploy.supervise.servers import temporary_redis
from qfleet.replay.channels import Control

# Short updates, so that a pause stands out.
CHANGES = {
    "games": 16,
    "replay.min-steps": 1000,
    "learner.batch-size": 16,
    "replay.ratio": 0.25,
    "checkpoint-minutes": 0.05,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="ms_pacman")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    torch.set_num_threads(1)
    settings = changed(Settings(env=options.game), PRESETS["fleet"] | CHANGES)
    with temporary_redis() as address, new_learner(settings, address) as (learner, folder):
        Control(address).assign_actors(["actor"])
        actor = Actor(settings, learner.dqn.spaces, address, "actor")
        while learner.dqn.updates < 3:
            actor.tick()
            learner.tick()
        earlier_saves, longest_seconds = int(folder.checkpoints_newest_first()[0].stem), 0.0
        deadline = time.monotonic() + options.seconds
        while (start := time.monotonic()) < deadline:
            actor.tick()
            learner.tick()
            longest_seconds = max(longest_seconds, time.monotonic() - start)
        newest = folder.checkpoints_newest_first()[0]
        print(
            f"{int(newest.stem) - earlier_saves} checkpoints, the last of "
            f"{newest.stat().st_size / 1e6:.0f} MB at step {learner.ingest.steps:,}; "
            f"the longest pause was {longest_seconds:.2f} s"
        )


if __name__ == "__main__":
    main()
