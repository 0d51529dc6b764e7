"""The longest pause in training, and the size of a checkpoint, with the Nature network."""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from qfleet.actors.actor import Actor
from qfleet.agent.presets import PRESETS
from qfleet.agent.run_folder import RunFolder
from qfleet.agent.settings import Settings, changed
from qfleet.deploy.locks import private_folder
from qfleet.deploy.servers import own_redis_address, start_redis, wait_for_redis
from qfleet.envs.registry import count_actions
from qfleet.learner.learner import Learner
from qfleet.replay.connection import Address
from qfleet.replay.control import Control

# Short updates, so that a pause stands out.
CHANGES = {"games": 16, "learner.batch-size": 16, "replay.ratio": 0.25, "checkpoint-minutes": 0.05}


def measure(settings: Settings, folder: RunFolder, address: Address, seconds: float) -> None:
    folder.write_settings(settings)
    num_actions = count_actions(settings)
    Control(address).seat_actors(["actor"])
    actor = Actor(settings, num_actions, address, "actor")
    learner = Learner(settings, num_actions, folder, address, "cpu")
    while learner.dqn.updates < 3:
        actor.tick()
        learner.tick()
    earlier_saves, longest_seconds = int(folder.checkpoints_newest_first()[0].stem), 0.0
    deadline = time.monotonic() + seconds
    while (start := time.monotonic()) < deadline:
        actor.tick()
        learner.tick()
        longest_seconds = max(longest_seconds, time.monotonic() - start)
    learner.close("stopped", saves=False)
    newest = folder.checkpoints_newest_first()[0]
    print(
        f"{int(newest.stem) - earlier_saves} checkpoints, the last of "
        f"{newest.stat().st_size / 1e6:.0f} MB at step {learner.ingest.steps:,}; "
        f"the longest pause was {longest_seconds:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="ms_pacman")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    torch.set_num_threads(1)
    settings = changed(Settings(env=options.game), PRESETS["fleet"] | CHANGES)
    with (
        tempfile.TemporaryDirectory() as run,
        private_folder() as folder,
        closing(start_redis(folder, address := own_redis_address(folder))) as server,
    ):
        wait_for_redis(server, address)
        measure(settings, RunFolder(Path(run)), address, options.seconds)


if __name__ == "__main__":
    main()
