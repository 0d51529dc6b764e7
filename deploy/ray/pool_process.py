"""The process that starts Ray, or connects to it, and keeps the actors. Only it depends on Ray."""

import logging
import os
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path

import ray
from ray.exceptions import AuthenticationError, RayError

from qfleet.core import QfleetError, machine
from qfleet.core.meters import Timer
from qfleet.core.settings import MAX_ACTORS
from qfleet.deploy.launch import Launch
from qfleet.deploy.live_runs import LiveRun
from qfleet.replay.channels import OUTAGES

from .actor_pool import ActorPool
from .node import LOOPBACK, OBJECT_STORE_BYTES, ray_folder

_POLL_SECONDS = 0.25
# On one machine actors reserve no CPUs, and the count sets only how many Ray starts at once.
_MOST_WORKERS_STARTING = 16


def main(private_folder: str) -> int:
    run = LiveRun(Path(private_folder))
    launch = run.launch
    # Workers put the current folder on their import path, where the user's files could shadow ours.
    os.chdir(run.private_folder)
    if launch.connections.ray:
        connect(launch.connections.ray)
    else:
        run.write("ray-address", _start_head(launch, ray_folder(run.private_folder)))
    workers, node_timer = ActorPool(run.launch), Timer(period_seconds=2)
    # Ray prints pages about each death, which we report in a line. If Ray itself has died, the
    # supervisor will start it again.
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), suppress(RayError):
        while not node_timer.is_due() or _is_own_node_alive():
            wanted = 0 if run.is_stopping else run.actors_wanted()
            with suppress(*OUTAGES):
                workers.keep(min(_slots(launch), MAX_ACTORS if wanted is None else wanted))
            time.sleep(_POLL_SECONDS)
    os._exit(1)


def _is_own_node_alive() -> bool:
    own_id = ray.get_runtime_context().get_node_id()
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return any(node["NodeID"] == own_id and node["Alive"] for node in nodes)


def _slots(launch: Launch) -> int:
    if launch.connections.is_cluster:
        return int(ray.cluster_resources().get("CPU", 0))
    return launch.room_for_actors


def _start_head(launch: Launch, folder: Path) -> str:
    cpus = min(machine.cores(), _MOST_WORKERS_STARTING)
    if launch.connections.listen:
        cpus = min(launch.actors, launch.room_for_actors)
    folder.mkdir()
    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _node_ip_address=launch.connections.own_ip or LOOPBACK,
        _temp_dir=str(folder),
        _plasma_directory=str(folder),
    )
    return str(ray.get_runtime_context().gcs_address)


def connect(address: str) -> None:
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        raise QfleetError(
            f"wrong or missing token for the Ray cluster at {address}; give it in RAY_AUTH_TOKEN, "
            "or its file in RAY_AUTH_TOKEN_PATH"
        ) from None
    except (RuntimeError, ValueError, ConnectionError) as error:
        raise QfleetError(f"cannot use the Ray cluster at {address}: {error}") from None


def find_head(address: str) -> str:
    """As other machines would reach it."""
    if address == "auto":
        connect(address)
        address = str(ray.get_runtime_context().gcs_address)
        ray.shutdown()
    host, colon, port = address.strip().partition(":")
    if host in (LOOPBACK, "localhost"):
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    return host + colon + port


def count_cpus(address: str) -> int:
    connect(address)
    try:
        return int(ray.cluster_resources().get("CPU", 0))
    finally:
        ray.shutdown()
