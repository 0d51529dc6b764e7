"""Starts a run's processes, restarts those that die, and stops them in order."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from qfleet.core.checkpoints import Checkpoint, load_checkpoint, write_file
from qfleet.core.errors import Interrupted, QfleetError
from qfleet.core.history import record_settings
from qfleet.core.meters import Timer
from qfleet.core.run_folder import RunFolder
from qfleet.core.schedules import scheduled_scalars
from qfleet.core.status import State, Status, saved_status, write_status
from qfleet.deploy.credentials import cluster_secret
from qfleet.deploy.launch import Launch
from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.locks import lock, private_folder
from qfleet.deploy.plan.connections import for_run
from qfleet.deploy.ray import handshake
from qfleet.deploy.restarts import Service
from qfleet.deploy.signals import StopSignals
from qfleet.learner.metrics.callbacks import users_callbacks
from qfleet.replay.channels import Address, RedisError
from qfleet.replay.channels.shared_server import delete_own_keys
from qfleet.replay.log import SegmentLog

from .process_fleet import ProcessFleet
from .servers import TensorBoard, own_redis_address, start_redis, wait_for_redis

type OnStatus = Callable[[Status], None]

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, launch: Launch, started_at: float) -> None:
        self._launch = replace(launch, folder=RunFolder(launch.folder.path.resolve()))
        self._folder = self._launch.folder
        self._deadline = started_at + 60 * (launch.settings.minutes or math.inf)
        self._servers: list[Service] = []
        self._is_finished = False

    def run(self, on_start: Callable[[], None], on_status: OnStatus) -> int:
        """Returns the exit code."""
        secret = cluster_secret(makes_one=True) if self._launch.connections.listen else None
        self._folder.path.mkdir(parents=True, exist_ok=True)
        with lock(self._folder.path) as folder_lock:
            self._signals, steps = StopSignals(), self._stored_steps()
            self._try_callback(steps)
            changes = record_settings(self._folder, self._launch.settings, steps)
            self._mark("killed")
            on_start()
            self._write_first_weights()
            for key, (before, after) in changes.items():
                logger.info("From step %s, %s is %s; it was %s", f"{steps:,}", key, after, before)
            try:
                with ExitStack() as stack:
                    self._run = self._start_servers(stack, secret)
                    if self._train(folder_lock, secret, on_status):
                        self._evaluate(on_status)
                    if self._is_finished and secret:
                        time.sleep(2 * handshake.HANDSHAKE_SECONDS)  # Joined machines hear of it.
            except Exception:
                with suppress(OSError):
                    self._mark("failed")
                raise
            if saved_status(self._folder).state == "killed":
                self._mark("stopped")  # The learner was not running, and had nothing to save.
        return self._signals.exit_code

    def _stored_steps(self) -> int:
        """Those that the learner will start from."""
        checkpoint, replay = load_checkpoint(self._folder, groups=()), self._folder.replay
        saved_steps = checkpoint.description["ingest"]["steps"] if checkpoint else 0
        return max(saved_steps, SegmentLog(replay).last_steps() if replay.exists() else 0)

    def _write_first_weights(self) -> None:
        if source := self._launch.init:
            from qfleet.learner.first_weights import first_weights

            arrays, summary = first_weights(source, self._launch.settings, self._launch.spaces)
            write_file(self._folder, self._folder.first_weights, Checkpoint({}, {"policy": arrays}))
            logger.info("%s", summary)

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
        launch, connections = self._launch, self._launch.connections
        private = stack.enter_context(private_folder())
        if connections.redis:
            address = for_run(connections.redis, self._folder)
            delete_own_keys(address)
            stack.callback(_try_to_delete_own_keys, address)
        else:
            address = own_redis_address(private, connections.own_ip)
            start = partial(start_redis, private, address)
            redis = Service("Redis", start, lambda: saved_status(self._folder).steps)
            self._servers.append(stack.enter_context(closing(redis)))
            wait_for_redis(redis.child, address)
        run = LiveRun(private)
        run.publish(replace(launch, address=address))
        if launch.settings.tensorboard:
            self._servers.append(stack.enter_context(closing(TensorBoard(run))))
        if connections.listen and secret:
            invite = partial(self._invitation, run, handshake.own_versions())
            stack.enter_context(handshake.serve_handshakes(connections.listen, secret, invite))
        return run

    def _train(self, folder_lock: int, secret: str | None, on_status: OnStatus) -> bool:
        """False if it was told to stop, which then has to be quick."""
        run, timer = self._run, Timer(period_seconds=0.5)
        fleet: ProcessFleet | SyncFleet  # noqa: F821
        if self._launch.settings.sync:
            from .sync_fleet import SyncFleet

            fleet = SyncFleet(run, self._must_stop)
        else:
            fleet = ProcessFleet(run, folder_lock, secret)
        with closing(fleet):
            while not (self._is_finished or self._must_stop()):
                self._is_finished = not fleet.advance()
                if timer.is_due() and not (self._is_finished or self._must_stop()):
                    for server in self._servers:
                        server.keep_alive()
                    on_status(status := run.status())
                    if status.seconds >= (self._launch.total_seconds or math.inf):
                        break
            was_told_to_stop = run.is_stopping
            run.write("stop", True)
            fleet.stop()
        return not (was_told_to_stop or self._signals.received)

    def _must_stop(self) -> bool:
        is_late = time.monotonic() > self._deadline
        return bool(self._signals.received) or self._run.is_stopping or is_late

    def _evaluate(self, on_status: OnStatus) -> None:
        if self._launch.settings.eval.every_steps:
            from .last_evaluations import LastEvaluations

            self._run.write("stop", None)
            with suppress(Interrupted):
                LastEvaluations(self._run, self._signals, on_status).play()

    def _invitation(self, run: LiveRun, versions: dict[str, str]) -> handshake.Invitation:
        address, is_finished = run.read("ray-address"), self._is_finished
        return handshake.Invitation(versions=versions, ray_address=address, is_finished=is_finished)

    def _mark(self, state: State) -> None:
        try:
            status = saved_status(self._folder)
        except QfleetError:  # The learner makes a damaged one anew from the checkpoint.
            status = Status()
        write_status(self._folder, status.at_rest(state))


def main(launch_file: str) -> int:
    """A run without a terminal."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("qfleet").setLevel(logging.INFO)
    launch = TypeAdapter(Launch).validate_json(Path(launch_file).read_bytes())
    launch.code.install()
    return Supervisor(launch, time.monotonic()).run(lambda: None, lambda _: None)


def _try_to_delete_own_keys(address: Address) -> None:
    with suppress(RedisError):
        delete_own_keys(address)
