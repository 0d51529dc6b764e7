"""A run's own Redis and TensorBoard."""

import re
import shutil
import sys
import time
from pathlib import Path

from ..agent.errors import QfleetError
from ..replay.connection import Address
from .processes import Children, python_module

_SECONDS_TO_START = 30


def find_redis_server() -> str:
    for name in ("redis-server", "valkey-server"):
        if path := shutil.which(name):
            return path
    line = "brew install redis" if sys.platform == "darwin" else "sudo apt install redis-server"
    raise QfleetError(
        f"no redis-server or valkey-server was found; get one with `{line}` or, without root, "
        "`conda install -c conda-forge redis-server`"
    )


def start_redis(children: Children, address: Address) -> None:
    """It has no TCP port, only a socket in a folder that other users cannot enter."""
    options = {
        "port": "0",
        "unixsocket": address.socket_path,
        "unixsocketperm": "600",
        "dir": str(Path(address.socket_path).parent),
        # The log in the run folder is the one history; a snapshot would roll back apart from it.
        "save": "",
        "appendonly": "no",
        "maxmemory-policy": "noeviction",
    }
    arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
    server = children.start("redis", [find_redis_server(), *arguments])
    deadline = time.monotonic() + _SECONDS_TO_START
    while not address.is_up():
        if not server.is_alive or time.monotonic() > deadline:
            raise QfleetError(f"Redis did not start:\n{server.new_output()}")
        time.sleep(0.02)


class TensorBoard:
    """Listens on the first free port from 6006."""

    def __init__(self, children: Children, logdir: Path) -> None:
        self._output = ""
        self._child = children.start(
            "tensorboard",
            python_module(
                "tensorboard.main",
                f"--logdir={logdir}",
                "--host=127.0.0.1",
                "--load_fast=false",
                "--window_title=qfleet",
            ),
        )
        self._is_announced = False

    def news(self) -> str | None:
        """Its address, or why there is none: once, as soon as either is known."""
        if self._is_announced:
            return None
        has_exited = not self._child.is_alive
        self._output += self._child.new_output()
        url = re.search(r"http://127\.0\.0\.1:\d+/", self._output)
        self._is_announced = bool(url) or has_exited
        if url:
            return f"TensorBoard: {url[0]}"
        return f"TensorBoard did not start:\n{self._output}" if has_exited else None
