"""A private Ray cluster that listens only on loopback and contacts no other host."""

import contextlib
import logging
import os
import re
import secrets
import site
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import psutil

from ..agent import machine
from ..agent.errors import QfleetError
from .processes import Children

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray sends one report to say that reports are off.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    # Otherwise Ray looks up its route to a public address, and listens on that interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Ray's default would starve the actors on a busy machine.
    "RAY_worker_niceness": "0",
}
# Nothing passes through the object store; this is just over the least that Ray accepts.
_OBJECT_STORE_BYTES = 80 * 2**20
_LONGEST_FOLDER_BYTES = 40
# Our actors reserve no CPUs. The count sets only how many workers Ray starts at once.
_MOST_WORKERS_STARTING = 16


@contextlib.contextmanager
def private_ray(private_folder: Path, children: Children) -> Iterator[None]:
    if len(bytes(private_folder)) > _LONGEST_FOLDER_BYTES:
        raise QfleetError("QFLEET_RUNTIME_DIR is too long a path for Ray's sockets")
    token_file = private_folder / "ray-token"
    token_file.write_text(secrets.token_hex(32))
    os.environ.pop("RAY_AUTH_TOKEN", None)
    os.environ.update(_ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(token_file))
    import ray  # It reads the environment as it is imported.

    # Ray asks cloud metadata servers where it runs, unless it finds this file in its HOME.
    (private_folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = {"HOME": str(private_folder), "PYTHONUSERBASE": site.getuserbase()}
    process_group = os.getpgrp()
    # Workers put the current folder on their import path, where the user's files could shadow ours.
    with patch.dict(os.environ, home), contextlib.chdir(private_folder):
        ray.init(
            address="local",
            num_cpus=min(machine.cores(), _MOST_WORKERS_STARTING),
            num_gpus=0,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(private_folder),
            _plasma_directory=str(private_folder),
        )
    try:
        private_folder.chmod(0o700)  # Ray has opened it to all, though its parent stayed shut.
        if os.getpgrp() != process_group:  # On macOS Ray moves us out of Ctrl-C's reach.
            os.setpgid(0, process_group)
        for pid in _agent_pids():
            children.adopt(pid)
        yield
    finally:
        ray.shutdown()


def _agent_pids() -> Iterator[int]:
    """Ray's agents, which unlike its other processes would outlive a killed run by a minute."""
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    for process in (child for raylet in raylets for child in raylet.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            if re.search(r"agent(\.py|/main\.py)|ray::\w+Agent", " ".join(process.cmdline()[:3])):
                yield process.pid
