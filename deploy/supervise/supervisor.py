"""Starts a run's processes, restarts those that die, and stops them in order."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.errors import Interrupted, QfleetError
from qfleet.core.history import record_settings
from qfleet.core.meters import Timer
from qfleet.core.run_folder import RunFolder
from qfleet.core.schedules import scheduled_scalars
from qfleet.core.status import State, Status, saved_status, write_status
from qfleet.deploy.credentials import cluster_secret
from qfleet.deploy.imports import importing_for_good
from qfleet.deploy.job import Job, Launch
from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.locks import lock, private_folder
from qfleet.deploy.plan.connections import for_run
from qfleet.deploy.ray.handshake import (
    HANDSHAKE_SECONDS,
    Invitation,
    own_versions,
    serve_handshakes,
)
from qfleet.deploy.restarts import Service
from qfleet.deploy.signals import StopSignals
from qfleet.learner.metrics.callbacks import users_callbacks
from qfleet.replay.channels.connection import Address, RedisError
from qfleet.replay.channels.shared_server import delete_own_keys
from qfleet.replay.log import SegmentLog

from .process_fleet import ProcessFleet
from .servers import TensorBoard, own_redis_address, start_redis, wait_for_redis

logger = logging.getLogger(__name__)


class Fleet(Protocol):
    def advance(self) -> bool:
        """Do, or wait for, a little work. False once the run has all its steps."""

    def stop(self) -> None: ...

    def close(self) -> None: ...


class Supervisor:
    def __init__(self, launch: Launch, started_at: float) -> None:
        self._launch = replace(launch, folder=RunFolder(launch.folder.path.resolve()))
        self._folder = self._launch.folder
        self._deadline = started_at + 60 * (launch.settings.minutes or math.inf)
        self._servers: list[Service] = []
        self._is_finished = False

    def run(self, on_start: Callable[[], None], on_status: Callable[[Status], None]) -> int:
        """Returns the exit code."""
        secret = cluster_secret(makes_one=True) if self._launch.network.listen else None
        self._folder.path.mkdir(parents=True, exist_ok=True)
        with lock(self._folder.path) as folder_lock:
            signals = StopSignals()
            steps = self._stored_steps()
            self._try_callback(steps)
            changes = record_settings(self._folder, self._launch.settings, steps)
            self._mark("killed")
            on_start()
            for key, (before, after) in changes.items():
                logger.info("From step %s, %s is %s; it was %s", f"{steps:,}", key, after, before)
            try:
                with ExitStack() as stack:
                    run = self._start_servers(stack, secret)
                    must_stop = partial(self._must_stop, run, signals)
                    with closing(self._fleet(run, folder_lock, secret, must_stop)) as fleet:
                        self._watch(run, fleet, must_stop, on_status)
                        was_asked_to_stop = run.is_stopping
                        run.request_stop()
                        fleet.stop()
                    if not (was_asked_to_stop or signals.received):
                        run.withdraw_stop()
                        self._evaluate(run, signals, on_status)
                    if self._is_finished and secret:
                        time.sleep(2 * HANDSHAKE_SECONDS)  # Lets the joined machines hear of it.
            except Exception:
                with suppress(OSError):
                    self._mark("failed")
                raise
            if saved_status(self._folder).state == "killed":
                self._mark("stopped")  # The learner was not running, and had nothing to save.
        return signals.exit_code

    def _stored_steps(self) -> int:
        """Those that the learner will start from."""
        checkpoint, replay = load_checkpoint(self._folder, groups=()), self._folder.replay
        saved_steps = checkpoint.description["ingest"]["steps"] if checkpoint else 0
        return max(saved_steps, SegmentLog(replay).last_steps() if replay.exists() else 0)

    def _try_callback(self, steps: int) -> None:
        """With true values, and only for a run that really starts, since it may log them."""
        try:
            for callback in users_callbacks(self._launch.settings, self._folder):
                callback(steps, scheduled_scalars(self._launch.settings, steps))
        except QfleetError:
            with suppress(OSError):
                self._folder.path.rmdir()
            raise

    def _start_servers(self, stack: ExitStack, secret: str | None) -> LiveRun:
        launch, network = self._launch, self._launch.network
        private = stack.enter_context(private_folder())
        if network.redis:
            address = for_run(network.redis, self._folder)
            delete_own_keys(address)
            stack.callback(_try_to_delete_own_keys, address)
        else:
            address = own_redis_address(private, network.own_ip)
            start = partial(start_redis, private, address)
            redis = Service("Redis", start, lambda: saved_status(self._folder).steps)
            self._servers.append(stack.enter_context(closing(redis)))
            wait_for_redis(redis.child, address)
        run = LiveRun(private)
        run.publish(Job(launch, address))
        if launch.settings.tensorboard:
            board = TensorBoard(private, self._folder.tensorboard, run.announce_tensorboard)
            self._servers.append(stack.enter_context(closing(board)))
        if network.listen and secret:
            invite = partial(self._invitation, run, own_versions())
            stack.enter_context(serve_handshakes(network.listen, secret, invite))
        return run

    def _fleet(
        self, run: LiveRun, folder_lock: int, secret: str | None, must_stop: Callable[[], bool]
    ) -> Fleet:
        if self._launch.settings.sync:
            with importing_for_good():
                from .sync_fleet import SyncFleet

            return SyncFleet(run, must_stop)
        return ProcessFleet(run, folder_lock, secret)

    def _watch(
        self,
        run: LiveRun,
        fleet: Fleet,
        must_stop: Callable[[], bool],
        on_status: Callable[[Status], None],
    ) -> None:
        timer = Timer(period_seconds=0.5)
        while not must_stop():
            if not fleet.advance():
                self._is_finished = True
                return
            if timer.is_due() and not must_stop():
                for server in self._servers:
                    server.keep_alive()
                on_status(status := run.status())
                if status.seconds >= (self._launch.total_seconds or math.inf):
                    return

    def _must_stop(self, run: LiveRun, signals: StopSignals) -> bool:
        return bool(signals.received) or run.is_stopping or time.monotonic() > self._deadline

    def _evaluate(
        self, run: LiveRun, signals: StopSignals, on_status: Callable[[Status], None]
    ) -> None:
        if self._launch.settings.eval.every_steps:
            with importing_for_good():
                from .last_evaluations import LastEvaluations

            with suppress(Interrupted):
                LastEvaluations(run, signals, on_status).play()

    def _invitation(self, run: LiveRun, versions: dict[str, str]) -> Invitation:
        return Invitation(
            versions=versions, ray_address=run.ray_address(), is_finished=self._is_finished
        )

    def _mark(self, state: State) -> None:
        try:
            status = saved_status(self._folder)
        except QfleetError:  # The learner makes a damaged one anew from the checkpoint.
            status = Status()
        write_status(self._folder, status.at_rest(state))


def _try_to_delete_own_keys(address: Address) -> None:
    with suppress(RedisError):
        delete_own_keys(address)
