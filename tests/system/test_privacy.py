"""Traces every bind, connect and send of a run, in a network namespace that has only loopback."""

import ipaddress
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest

from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.deploy.live_runs import live_runs
from tests.commands import LIGHT, QFLEET, descendants, fetch, require, wait_for
from tests.machines import isolate

TRACE = "strace -f -qq --seccomp-bpf -e signal=none -e trace=bind,connect,sendto,sendmsg,sendmmsg"


@pytest.fixture
def traced_addresses(qfleet):
    require(shutil.which("strace"), "strace")

    def run(command):
        script = f'ip link set lo up && exec {TRACE} -o trace "$@"'
        subprocess.run(
            [*isolate("net"), "sh", "-c", script, "sh", *command], check=True, timeout=300
        )
        pattern = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
        trace = Path("trace").read_text()
        # A name lookup would leave the machine by way of a resolver that listens on loopback.
        lookups = {"a name lookup"} if "htons(53)" in trace else set()
        return set(re.findall(pattern, trace)) | lookups

    return run


def beyond_loopback(addresses):
    def is_loopback(text):
        return (
            text != "a name lookup"
            and ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback
        )

    return {address for address in addresses if not is_loopback(address)}


def test_no_process_listens_or_reaches_beyond_loopback(traced_addresses):
    line = f"train pong --run run {LIGHT} --games 4 --steps 3000 --episode-steps 200"
    line += " --eval.every-steps 1000 --eval.episodes 1"
    addresses = traced_addresses([QFLEET, *line.split()])
    assert "127.0.0.1" in addresses
    assert beyond_loopback(addresses) == set()


def test_the_trace_catches_planted_calls_in_a_child_process(traced_addresses):
    planted = """
import contextlib, os, socket
if os.fork() == 0:
    socket.socket().connect_ex(("192.0.2.1", 80))
    socket.socket().bind(("0.0.0.0", 0))
    with contextlib.suppress(OSError):
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", ("192.0.2.2", 9))
else:
    os.wait()
"""
    found = beyond_loopback(traced_addresses([sys.executable, "-c", planted]))
    assert found == {"192.0.2.1", "192.0.2.2", "0.0.0.0"}


def test_two_runs_share_nothing_and_redis_and_rays_token_are_for_their_owner_alone(qfleet):
    line = f"train catch {LIGHT} --eval.every-steps 0"
    train, _ = (qfleet.start(f"{line} --run {run}") for run in ("run", "other"))
    ready = [
        qfleet.status_when(it, lambda s: s["updates"] and s["tensorboard"])
        for it in ("run", "other")
    ]
    assert len({urlsplit(status["tensorboard"]).port for status in ready}) == 2
    assert main(["status"]) == 1
    qfleet("stop --run other")
    qfleet.trains_on("run")

    [run] = live_runs()
    processes = descendants(train)
    [redis] = [process for process in processes if "-server" in process.name()]
    assert redis.net_connections("inet") == []
    assert stat.S_IMODE(run.private_folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((run.private_folder / "redis.sock").stat().st_mode) == 0o600

    token = (run.private_folder / "ray-token").read_text()
    assert not any(token in " ".join(process.cmdline()) for process in processes)
    qfleet("stop")
    stored = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert token.encode() not in stored and bytes(run.private_folder) not in stored


def test_tensorboard_answers_only_at_a_link_that_its_owner_alone_is_told(qfleet):
    train = qfleet.start(f"train catch --run run {LIGHT} --sync")
    link = qfleet.status_when("run", lambda status: status["tensorboard"])["tensorboard"]
    root, secret = link.rstrip("/").rsplit("/", 1)
    assert len(secret) >= 32 and link in qfleet("status")
    wait_for(lambda: fetch(f"{link}data/runs") == ["."])
    for path in (
        "",
        "data/runs",
        "data/environment",
        f"{secret[:-1]}/data/runs",
        "experiment/x/data/runs",
    ):
        with pytest.raises(HTTPError) as refusal:
            fetch(f"{root}/{path}")
        assert secret not in refusal.value.read().decode() + str(refusal.value.headers)
    assert not any(secret in " ".join(process.cmdline()) for process in descendants(train))
    live = [path.read_bytes() for path in Path("run").glob("*.json")]
    qfleet("stop")
    assert link in train.stdout.read()
    stored = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
    assert secret.encode() not in b"".join(live + stored)


def test_a_runtime_folder_that_others_can_enter_is_refused(qfleet):
    qfleet.runtime.chmod(0o755)
    with pytest.raises(QfleetError, match="not private"):
        live_runs()
