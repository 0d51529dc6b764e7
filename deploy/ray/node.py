"""How our Ray nodes are set up: behind a token, contacting no outside host, with small logs."""

import os
import shutil
import site
from pathlib import Path

from qfleet.core import QfleetError

# Nothing passes through the object store; this is just over the least that Ray accepts.
OBJECT_STORE_BYTES = 80 * 2**20
LOOPBACK = "127.0.0.1"

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray sends one report to say that reports are off.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    # Otherwise Ray looks up its route to a public address, and listens on that interface. Nodes
    # that are given their address still form a cluster.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    # Ray's default would starve the actors on a busy machine.
    "RAY_worker_niceness": "0",
    # Keeps the workers in their node's process group, with which we end them.
    "RAY_process_group_cleanup_enabled": "0",
    # A machine that vanishes is dropped, and a head that does is given up, in about 30 s.
    "RAY_health_check_period_ms": "2000",
    "RAY_health_check_timeout_ms": "5000",
    "RAY_health_check_failure_threshold": "4",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "30",
    "RAY_ROTATION_MAX_BYTES": str(2 * 10**6),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    # Hourly. At -1, the head prints them without a pause, which takes a whole core.
    "RAY_event_stats_print_interval_ms": "3600000",
}
_LONGEST_FOLDER_BYTES = 40


def ray_folder(private_folder: Path) -> Path:
    return private_folder / "ray"


def prepare_node(private_folder: Path, token: str) -> dict[str, str]:
    """Clear away the last node, and return the environment for the process that starts one."""
    folder = ray_folder(private_folder)
    if len(bytes(folder)) > _LONGEST_FOLDER_BYTES:
        raise QfleetError("QFLEET_RUNTIME_DIR is too long a path for Ray's sockets")
    shutil.rmtree(folder, ignore_errors=True)
    token_file = private_folder / "ray-token"
    token_file.write_text(token)
    # Ray asks cloud metadata servers where it runs, unless it finds this file in its HOME.
    (private_folder / "ray_bootstrap_config.yaml").write_text("{}")
    dropped = "RAY_AUTH_TOKEN", "RAY_ADDRESS"
    return {
        **{name: value for name, value in os.environ.items() if name not in dropped},
        **_ENVIRONMENT,
        "RAY_AUTH_TOKEN_PATH": str(token_file),
        "HOME": str(private_folder),
        "PYTHONUSERBASE": site.getuserbase(),
    }
