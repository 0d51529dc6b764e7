"""Loads a real Redis and learner, over loopback, with hundreds of simulated actors.

Each is the real acting loop on a thread. It replays recorded segments at a set pace in place of
playing, and pulls the Nature network's weights but does not load them.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from common import new_learner, random_play

from qfleet.actors import actor
from qfleet.core.presets import PRESETS
from qfleet.core.settings import Settings, changed
from qfleet.core.status import Status
from qfleet.deploy.loops import IDLE_SECONDS, run_until_done
from qfleet.deploy.supervise.servers import temporary_redis
from qfleet.learner.learner import Learner
from qfleet.replay.channels import Address
from qfleet.replay.channels.control import Assignment, Control
from qfleet.replay.segment import Segment

# Updates are tiny and rare, since a GPU would do them, but each publishes new weights.
LIGHT_UPDATES = {
    "learner.batch-size": 4,
    "learner.publish-updates": 1,
    "replay.ratio": 4 / 5000,
    "replay.min-steps": 1000,
}


def simulate(
    settings: Settings, address: Address, names: list[str], recording: list[Segment], pace: float
) -> None:
    class Replayer:
        numbers, last_steps = range(actor.STEPS_PER_TICK), actor.STEPS_PER_TICK

        def __init__(self, _: Settings, __: object, assignment: Assignment, *rest: Any) -> None:
            self.assignment, self._ids = assignment, rest[1]
            self._segments = itertools.cycle(random.sample(recording, len(recording)))
            self._due_at = time.monotonic() + random.random() * settings.refresh_steps / pace

        def step(self, *_: object) -> list[Segment]:
            time.sleep(max(0, self._due_at - time.monotonic()))
            self._due_at = time.monotonic() + len(self.numbers) / pace
            return [replace(next(self._segments), id=next(self._ids))]

        def cut_overdue(self, *_: object) -> list[Segment]:
            return []

        abandon = close = take_infos = cut_overdue

    # A thread that fails would leave the others, and the measurement, waiting for ever.
    threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
    actor.Rollout = Replayer
    actor.make_acting_policy = lambda *_: SimpleNamespace(load_weights=len)
    for name in names:
        loop = actor.Actor(settings, recording[0].spaces, address, name)
        threading.Thread(target=run_until_done, args=[loop]).start()
    threading.Event().wait()


def run_for(learner: Learner, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not learner.tick():
            time.sleep(IDLE_SECONDS)


def measure(actors: int, offered: float, recording: list[Segment], seconds: float) -> str:
    settings = changed(Settings(env="pong"), PRESETS["fleet"] | LIGHT_UPDATES)
    names = [str(slot) for slot in range(actors)]
    with temporary_redis("127.0.0.1") as address, new_learner(settings, address) as (learner, _):
        redis, control = address.connect(), Control(address)
        control.assign_actors(names)
        arguments = settings, address, names, recording, offered / actors
        crowd = multiprocessing.get_context("spawn").Process(target=simulate, args=arguments)
        crowd.start()

        def totals() -> list[float]:
            info = redis.info()
            return [
                learner.ingest.steps,
                info["total_commands_processed"],
                info["total_net_output_bytes"] / 1e6,
                info["used_cpu_sys"] + info["used_cpu_user"],
                sum(psutil.Process().cpu_times()[:2]),
                sum(psutil.Process(crowd.pid).cpu_times()[:2]),
            ]

        try:
            while not learner.dqn.updates and crowd.is_alive():
                run_for(learner, 1)
            run_for(learner, seconds)  # The load settles.
            before = totals()
            run_for(learner, seconds)
            rates = [(now - then) / seconds for then, now in zip(before, totals(), strict=True)]
            if not crowd.is_alive():
                sys.exit("the simulated actors have failed")
            status = control.status(otherwise=Status())
        finally:
            crowd.kill()
            crowd.join()
    cells = [f"{value:,.0f}" for value in (status.actors_running, offered, *rates[:3])]
    cells += [f"{cores:.2f}" for cores in rates[3:]] + [f"{status.policy_lag_steps:,}"]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, nargs="+", default=[36, 360])
    parser.add_argument(
        "--offered", type=float, nargs="+", default=[13_000, 50_000], help="steps/s"
    )
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)
    recording = [it for it in random_play("pong", 8192) if it.new_steps == actor.STEPS_PER_TICK]
    print("actors | steps/s offered | taken in | Redis commands/s | MB/s out", end=" | ")
    print("cores of Redis | of the learner | of the simulation | policy lag in steps")
    for offered, actors in itertools.product(options.offered, options.actors):
        print(measure(actors, offered, recording, options.seconds), flush=True)


if __name__ == "__main__":
    main()
