"""Starts a run's processes, watches over them, and stops them in order."""

import logging
import math
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol

from ..agent.meters import Timer
from ..agent.status import Status
from ..replay.control import Control
from .launch import Launch
from .live_runs import lock, register
from .processes import Children
from .ray_fleet import ray_fleet
from .servers import TensorBoard, start_redis

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

logger = logging.getLogger(__name__)


class Fleet(Protocol):
    def advance(self, fleet_size: int) -> bool:
        """Do, or wait for, a little work. False once the learner has ended."""

    def stop(self) -> None: ...


class Supervisor:
    def __init__(self, launch: Launch, started_at: float) -> None:
        self._launch = launch
        self._deadline = started_at + 60 * (launch.settings.minutes or math.inf)
        self.stop_signal: int | None = None

    def run(self, on_start: Callable[[], None], on_status: Callable[[Status], None]) -> None:
        launch = self._launch
        launch.folder.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            folder_lock = stack.enter_context(lock(launch.folder.path))
            self._catch_signals()
            on_start()
            run = stack.enter_context(register(launch.folder))
            children = stack.enter_context(Children(run.private_folder))
            start_redis(children, run.address)
            control = Control(run.address)
            control.order("actors_wanted", launch.actors)
            board = None
            if launch.settings.tensorboard:
                board = TensorBoard(children, launch.folder.tensorboard)
            fleet: Fleet
            if launch.settings.sync:
                from .sync_fleet import sync_fleet

                fleet = stack.enter_context(sync_fleet(launch, run.address))
            else:
                fleet = stack.enter_context(ray_fleet(launch, run, children, folder_lock))
            self._catch_signals()  # Again, since Ray installs a handler of its own.
            self._watch(fleet, control, board, on_status)
            fleet.stop()

    def _watch(
        self,
        fleet: Fleet,
        control: Control,
        board: TensorBoard | None,
        on_status: Callable[[Status], None],
    ) -> None:
        room = self._launch.room_for_actors
        status_timer = Timer(period_seconds=0.5)
        while self.stop_signal is None and time.monotonic() < self._deadline:
            orders = control.orders()
            fleet_size = min(orders.actors_wanted, room)
            if fleet_size != orders.fleet_size:
                control.order("fleet_size", fleet_size)
            if orders.stop_requested or not fleet.advance(fleet_size):
                return
            if status_timer.is_due():
                on_status(control.status())
                if board and (news := board.news()):
                    logger.info("%s", news)

    def _catch_signals(self) -> None:
        def note(number: int, _: object) -> None:
            self.stop_signal = number

        for number in _STOP_SIGNALS:
            # Under nohup, a closed terminal must not stop the run.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, note)
