"""A joined machine's Ray node, with a CPU for each actor slot. It ends when its raylet does."""

import os
import time
from pathlib import Path

from ray._private.node import Node
from ray._private.parameter import RayParams

from qfleet.deploy.processes import run_as_child

from .node import OBJECT_STORE_BYTES, ray_folder


def main(private_folder: str, head: str, own_ip: str, slots: str) -> int:
    folder = ray_folder(Path(private_folder))
    folder.mkdir()
    os.chdir(folder)
    # Not `ray start`, which swaps a loopback address for the LAN's and outlives its raylet.
    parameters = RayParams(
        gcs_address=head,
        node_ip_address=own_ip,
        num_cpus=int(slots),
        num_gpus=0,
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=str(folder),
        plasma_directory=str(folder),
        dashboard_agent_listen_port=0,
    )
    node = Node(parameters, spawn_reaper=False)
    while "raylet" in dict(node.live_processes()):  # type: ignore[no-untyped-call]
        time.sleep(0.5)
    return 1


if __name__ == "__main__":
    run_as_child(main)
