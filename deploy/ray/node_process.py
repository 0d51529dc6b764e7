"""A joined machine's Ray node, with a CPU for each actor slot. It ends when its raylet does.

This alone uses Ray's internals. `ray start`, the one public way, looks up its route to an outside
host, and swaps a loopback address for the LAN's.
"""

import os
import time
from pathlib import Path

from ray._private.node import Node  # noqa: TID251
from ray._private.parameter import RayParams  # noqa: TID251

from .node import OBJECT_STORE_BYTES, ray_folder


def main(private_folder: str, head: str, own_ip: str, slots: str) -> int:
    folder = ray_folder(Path(private_folder))
    folder.mkdir()
    os.chdir(folder)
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
    try:
        node = Node(parameters, spawn_reaper=False)
    except OSError as error:  # The head may be out of reach for a moment, so this is no refusal.
        raise RuntimeError(error) from None
    while "raylet" in dict(node.live_processes()):  # type: ignore[no-untyped-call]
        time.sleep(0.5)
    return 1
