"""The Ray actor: a process, on any machine, that runs one acting or evaluation loop."""

import os
import signal
import socket
import sys
import time
import traceback
from contextlib import closing

from pydantic import TypeAdapter

from qfleet.core import QfleetError
from qfleet.core.machine import collect_garbage_less_often
from qfleet.deploy.launch import Launch
from qfleet.deploy.loops import run_until_done

from .handshake import check_versions

_SECONDS_TO_REACH_REDIS = 30


class Worker:
    def run(self, versions: dict[str, str], launch_json: bytes, name: str, evaluates: bool) -> str:
        """Returns the traceback, if it fails. Ray would pickle the exception and rewrite it."""
        try:
            _run(versions, launch_json, name, evaluates)
        except QfleetError as error:
            return str(error)
        except Exception:
            return traceback.format_exc()
        return ""


def _run(versions: dict[str, str], launch_json: bytes, name: str, evaluates: bool) -> None:
    check_versions(versions, socket.gethostname())
    collect_garbage_less_often()
    import torch

    from qfleet.actors.actor import Actor
    from qfleet.actors.evaluator import Evaluator

    launch = TypeAdapter(Launch).validate_json(launch_json)
    deadline = time.monotonic() + _SECONDS_TO_REACH_REDIS
    while not launch.address.is_up():
        if time.monotonic() > deadline:
            raise QfleetError(f"{socket.gethostname()} cannot reach Redis at {launch.address.url}")
        time.sleep(0.5)
    launch.code.install()
    torch.set_num_threads(1)
    if evaluates:
        os.nice(5)
    loop_class = Evaluator if evaluates else Actor
    # This ends even a simulator's call that hangs, and the environments are then closed.
    signal.signal(signal.SIGTERM, _exit_once)
    with closing(loop_class(launch.settings, launch.spaces, launch.address, name)) as loop:
        run_until_done(loop)


def _exit_once(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    sys.exit()
