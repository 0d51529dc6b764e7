"""A run's own Redis and TensorBoard."""

import json
import logging
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from qfleet.core import QfleetError
from qfleet.deploy.launch import Endpoint
from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.locks import private_folder as new_private_folder
from qfleet.deploy.plan.connections import DEFAULT_PORT, is_free
from qfleet.deploy.processes import Child, python_module
from qfleet.deploy.restarts import Service
from qfleet.replay.channels import Address

from .board_process import SECRET_VARIABLE

_SECONDS_TO_START = 30
_SOCKET = "redis.sock"
# Below the range from which connections get their ports, so it is still free after a restart.
_REDIS_PORTS = range(DEFAULT_PORT + 100, DEFAULT_PORT + 1100)

logger = logging.getLogger(__name__)


def find_redis_server() -> str:
    for name in ("redis-server", "valkey-server"):
        if path := shutil.which(name):
            return path
    line = "brew install redis" if sys.platform == "darwin" else "sudo apt install redis-server"
    raise QfleetError(
        f"no redis-server or valkey-server was found; get one with `{line}` or, without root, "
        "`conda install -c conda-forge redis-server`"
    )


def own_redis_address(private_folder: Path, ip: str | None = None) -> Address:
    """A socket that other users cannot reach or, for other machines, a port with a password."""
    if ip is None:
        return Address(f"unix://{quote(str(private_folder / _SOCKET))}")
    port = next(port for port in _REDIS_PORTS if is_free(Endpoint(ip, port)))
    return Address(f"redis://{ip}:{port}", secrets.token_hex(32))


def start_redis(private_folder: Path, address: Address) -> Child:
    url = urlsplit(address.url)
    options = {
        "bind": url.hostname or "127.0.0.1",
        "port": str(url.port or 0),
        "requirepass": address.password or "",
        "unixsocket": str(private_folder / _SOCKET),
        "unixsocketperm": "600",
        "dir": str(private_folder),
        # The log in the run folder is the one history; a snapshot would roll back apart from it.
        "save": "",
        "appendonly": "no",
        "maxmemory-policy": "noeviction",
    }
    lines = [f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in options.items()]
    config = private_folder / "redis.conf"
    config.write_text("\n".join(lines))
    return Child([find_redis_server(), str(config)], private_folder)


def wait_for_redis(server: Child, address: Address) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while not address.is_up():
        if not server.is_alive or time.monotonic() > deadline:
            raise QfleetError(f"Redis did not start:\n{server.new_output()}")
        time.sleep(0.02)


@contextmanager
def temporary_redis(ip: str | None = None) -> Iterator[Address]:
    with new_private_folder() as folder:
        address = own_redis_address(folder, ip)
        with closing(start_redis(folder, address)) as server:
            wait_for_redis(server, address)
            yield address


class TensorBoard(Service):
    """Listens on the first free port from 6006. The run goes on without one that keeps failing.

    It answers only under a secret path, so that other users of the machine cannot read it.
    """

    def __init__(self, run: LiveRun) -> None:
        options = f"--logdir={run.folder.tensorboard}", "--host=127.0.0.1", "--load_fast=false"
        command = python_module(f"{__package__}.board_process", *options, "--window_title=qfleet")
        self._run, self._secret, self._is_given_up = run, secrets.token_hex(16), False
        environment = os.environ | {SECRET_VARIABLE: self._secret}
        start = partial(Child, command, run.private_folder, environment)
        super().__init__("TensorBoard", start, lambda: 0, self._find_link)

    def keep_alive(self) -> None:
        try:
            if not self._is_given_up:
                super().keep_alive()
        except QfleetError as error:
            self._is_given_up = True
            logger.warning("%s", error)

    def _find_link(self, output: str) -> None:
        if found := re.search(rf"http://127\.0\.0\.1:\d+/{self._secret}/", output):
            self._run.write("link", found[0])
            logger.info("TensorBoard: %s", found[0])
