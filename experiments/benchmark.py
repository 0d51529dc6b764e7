"""Checks this machine's update, and times an actor, ingest and the learner, each on its own."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from pydantic import BaseModel

from qfleet.actors.actor import Actor
from qfleet.agent.networks import QNetwork, has_image_torso
from qfleet.core import QfleetError
from qfleet.core.schedules import random_shifts
from qfleet.core.settings import changed
from qfleet.deploy.launch import Launch
from qfleet.deploy.supervise.servers import temporary_redis
from qfleet.learner.agreement import Agreement, compare_updates
from qfleet.learner.learner import Learner
from qfleet.replay.channels import Address, Control, SegmentStore
from qfleet.replay.channels.weights import Weights, WeightsChannel
from qfleet.replay.segment import Segment

SECONDS_OF_EACH = 8.0
_MOST_STEPS = 50_000
_MOST_SECONDS_TO_WARM_UP = 60
# The plain update is slow. A GPU checks the run's own batch, and so compiles only one.
_LARGEST_CHECKED_BATCH = {"cpu": 64, "cuda": 512}
# A GPU's first updates compile and capture the step.
_WARM_UP_UPDATES = {"cpu": 1, "cuda": 10}


class Results(BaseModel):
    env: str
    preset: str
    device: str
    hardware: str
    update: str
    """How it really ran."""
    checks_passed: bool
    td_error_gap: float
    weight_step_gap: float
    actor_steps_per_second: float
    ingest_steps_per_second: float
    learner_samples_per_second: float
    replay_ratio: float
    redis_bytes_per_step: float
    run_steps_per_second: float
    """The slower of ingest, and of the learner at the replay ratio."""
    actors_advised: int


def run_benchmark(launch: Launch, on_stage: Callable[[str], None]) -> Results:
    settings, device = launch.settings, torch.device(launch.device)
    # No side waits for the other, and nothing is evaluated or logged.
    unlimited = {"replay.ratio": 0, "replay.min-steps": 1, "steps": 10**15, "eval.every-steps": 0}
    launch = replace(launch, settings=changed(settings, unlimited | {"callback": None}))
    launch.folder.write_settings(launch.settings)
    with temporary_redis() as address:
        on_stage("Timing an actor")
        torch.set_num_threads(1)
        actor_rate, segments = _time_actor(launch, replace(address, prefix="actor:"))
        torch.set_num_threads(launch.learner_threads)
        learner = Learner(launch.settings, launch.spaces, launch.folder, address, launch.device)
        try:
            on_stage("Timing ingest")
            ingest_rate = _time_ingest(learner, SegmentStore(address), segments)
            on_stage("Holding the update to a plain one")
            agreement = _check_update(launch, learner)
            on_stage("Timing the learner")
            sample_rate, status = _time_learner(learner), learner.status()
        finally:
            learner.close("stopped", saves=False)
    ratio = settings.replay.ratio
    run_rate = min(ingest_rate, sample_rate / ratio if ratio else math.inf)
    return Results(
        env=settings.env,
        preset=settings.preset,
        device=launch.device,
        hardware=torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        update=agreement.method,
        checks_passed=agreement.holds,
        td_error_gap=max(agreement.td_error_gaps),
        weight_step_gap=max(agreement.step_gaps),
        actor_steps_per_second=actor_rate,
        ingest_steps_per_second=ingest_rate,
        learner_samples_per_second=sample_rate,
        replay_ratio=ratio,
        redis_bytes_per_step=status.replay_bytes / status.replay_steps,
        run_steps_per_second=run_rate,
        actors_advised=math.ceil(run_rate / actor_rate),
    )


def _time_actor(launch: Launch, address: Address) -> tuple[float, list[Segment]]:
    """The first of the run's actors, which finds new weights whenever it looks, and its steps."""
    settings, spaces, store = launch.settings, launch.spaces, SegmentStore(address)
    control, channel = Control(address), WeightsChannel(address)
    control.assign_actors([str(slot) for slot in range(launch.actors)])
    store.claim()
    store.allow(_MOST_STEPS)
    state = QNetwork(settings, spaces).get_state()
    weights = Weights.pack(0, state, has_image_torso(settings, spaces))
    deadline = time.monotonic() + _MOST_SECONDS_TO_WARM_UP + SECONDS_OF_EACH
    actor = Actor(settings, spaces, address, "0", must_stop=lambda: time.monotonic() > deadline)

    def play() -> int:
        before = actor.news.steps_played
        actor.tick()
        if before // settings.refresh_steps < actor.news.steps_played // settings.refresh_steps:
            channel.publish(weights)
        return actor.news.steps_played - before

    with closing(actor):
        channel.publish(weights)
        play()
        rate = _rate(play) if time.monotonic() < deadline else 0
    if not rate:
        raise QfleetError(f"{settings.env} is too slow to time; its actors will limit any run")
    return rate, [Segment.decode(encoded, spaces) for encoded in store.read(store.deliveries())]


def _time_ingest(learner: Learner, store: SegmentStore, segments: list[Segment]) -> float:
    total_steps = sum(segment.new_steps for segment in segments)

    def take_in() -> int:
        if (before := learner.ingest.steps) < total_steps:
            learner.tick(may_update=False)
        return learner.ingest.steps - before

    if len(segments) > 1:  # The first loads the compiled loops.
        store.push(segments.pop(0))
        take_in()
    for segment in segments:
        store.push(segment)
    rate = _rate(take_in)
    store.acknowledge(store.deliveries(), learner.ingest.steps)
    return rate


def _check_update(launch: Launch, learner: Learner) -> Agreement:
    size = min(launch.settings.learner.batch_size, _LARGEST_CHECKED_BATCH[learner.dqn.device.type])
    settings, ingest = changed(launch.settings, {"learner.batch-size": size}), learner.ingest
    rng = np.random.default_rng(settings.seed)
    return compare_updates(
        settings,
        launch.spaces,
        ingest.largest_reward,
        lambda: learner.loader.load(
            ingest.index.draw(size, rng), random_shifts(settings.learner, 0, rng)
        ),
    )


def _time_learner(learner: Learner) -> float:
    def update() -> int:
        before = learner.samples
        learner.tick()
        return learner.samples - before

    for _ in range(_WARM_UP_UPDATES[learner.dqn.device.type]):
        update()
    return _rate(update)


def _rate(work: Callable[[], int]) -> float:
    """Work done a second, for a few seconds or until there is none left."""
    total, started = 0, time.perf_counter()
    seconds = 0.0
    while seconds < SECONDS_OF_EACH and (done := work()):
        total, seconds = total + done, time.perf_counter() - started
    return total / seconds if total else 0
