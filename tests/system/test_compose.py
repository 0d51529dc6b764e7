"""The Compose files as Compose reads them and, with `-m containers`, as an engine runs them."""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from qfleet.cli.parser import build_parser
from tests.commands import LIGHT, fetch, require, wait_for
from tests.helpers import ROOT


class Compose:
    def __init__(self, folder):
        has_plugin = shutil.which("docker") and not subprocess.call(
            ["docker", "compose", "version"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        require(has_plugin or shutil.which("docker-compose"), "Docker Compose")
        self._command = ["docker", "compose"] if has_plugin else ["docker-compose"]
        self._settings = folder / "settings.env"
        self._command += [f"--env-file={self._settings}", f"-p=qfleet-test-{secrets.token_hex(4)}"]
        self.set("")

    def set(self, text):
        self._settings.write_bytes(text.encode())

    def __call__(self, line):
        command = [*self._command, *shlex.split(line)]
        return subprocess.check_output(command, cwd=ROOT, text=True, stdin=subprocess.DEVNULL)

    def services(self):
        return json.loads(self("config --format json"))["services"]

    def status_when(self, condition):
        def met():
            with suppress(subprocess.CalledProcessError):
                status = json.loads(self("exec -T learner qfleet status --json"))
                return condition(status) and status
            return None

        return wait_for(met, 180)


@pytest.fixture
def compose(tmp_path):
    return Compose(tmp_path)


def qfleet_options(service):
    command = service["command"]
    return build_parser().parse_args(command[command.index("qfleet") + 1 :])


def test_with_nothing_set_it_trains_pong_and_publishes_only_tensorboard(compose):
    services = compose.services()
    assert services.keys() == {"redis", "learner", "actors", "tensorboard"}
    options = qfleet_options(services["learner"])
    assert (options.env, options.run) == ("pong", Path("runs/pong"))
    assert qfleet_options(services["actors"]).actors == 1
    ports = [(name, it["host_ip"]) for name in services for it in services[name].get("ports", [])]
    assert ports == [("tensorboard", "127.0.0.1")]
    assert "nvidia" not in json.dumps(services) and "container_name" not in json.dumps(services)


def test_each_line_of_the_example_takes_effect_when_saved_on_windows(compose):
    example = (ROOT / ".env.example").read_text()
    compose.set("\ufeff" + example.replace("\n#Q", "\nQ").replace("#C", "C").replace("\n", "\r\n"))
    services = compose.services()
    options = qfleet_options(services["learner"])
    assert (options.env, options.run) == ("breakout", Path("runs/breakout-seed-1"))
    assert " ".join(services["learner"]["command"]).endswith("--steps 5M --seed 1")
    assert "fleet" in services["learner"]["command"]
    assert services["actors"]["deploy"]["replicas"] == 4
    assert services["tensorboard"]["ports"][0]["published"] == "6007"
    assert [name for name in services if "nvidia" in json.dumps(services[name])] == ["learner"]
    arguments = services["learner"]["build"]["args"]
    assert arguments["TORCH_INDEX"].endswith("/cu126") and "gcc" in arguments["EXTRA_PACKAGES"]


@pytest.mark.containers
def test_up_scale_down_and_up_again(compose, tmp_path, request):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = f"QFLEET_TENSORBOARD_PORT={port}\nQFLEET_FLAGS={LIGHT} --games 4 --eval.every-steps 0"
    compose.set(shared)
    request.addfinalizer(lambda: compose("down --volumes"))
    up = "up -d --no-build"
    # Podman 4 reports a network's name as its id, so Compose takes every container for outdated.
    keep, keep_others = ("--no-recreate", "--no-deps") if shutil.which("podman") else ("", "")

    def curve(run):
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run={run}/tensorboard"
        with suppress(OSError):
            return [step for _, step, _ in fetch(f"{url}&tag=losses/td_loss")]
        return []

    compose(up if os.environ.get("QFLEET_IMAGE_IS_BUILT") else "up -d --build")
    first = compose.status_when(lambda status: status["updates"])
    containers = compose("ps -q learner redis")
    compose(f"{up} {keep} --scale actors=3")
    grown = compose.status_when(lambda status: status["actors_running"] == 3)
    assert len(set(grown["actor_hosts"])) == 3
    compose(f"scale {keep_others} actors=2")
    compose.status_when(lambda status: status["actors_running"] == status["actors_wanted"] == 2)
    actor_containers = compose("ps -q actors")
    compose("exec -T learner qfleet scale 1")
    last = compose.status_when(lambda status: status["actors_running"] == 1)
    assert last["learner_pid"] == first["learner_pid"]
    assert compose("ps -q learner redis") == containers
    assert compose("logs learner").count("with the quick preset") == 1
    assert compose("exec -T learner id -u").strip() != "0"
    points = wait_for(lambda: curve("pong"))

    compose("restart --no-deps learner")
    rejoined = compose.status_when(lambda status: status["actors_running"] == 2)
    assert all(host in actor_containers for host in rejoined["actor_hosts"])

    words = compose("exec -T learner sh -c 'cat /secrets/*'").split()
    seen = compose("logs") + compose("config")
    for service in "redis", "learner", "actors":
        seen += compose(f"exec -T {service} sh -c 'cat /proc/[0-9]*/cmdline; true'")
    compose(f"cp learner:/work/runs {tmp_path}")
    files = [path for path in (tmp_path / "runs" / "pong").rglob("*") if path.is_file()]
    assert files and {path.stat().st_uid for path in files} == {os.getuid()}
    seen += "".join(path.read_text("latin-1") for path in files)
    assert len(words) == 2 and not any(word in seen for word in words)

    before = compose.status_when(lambda status: status["steps"] > rejoined["steps"])
    compose("down")
    compose(up)
    resumed = compose.status_when(lambda status: status["learner_pid"])
    assert all(resumed[key] >= before[key] for key in ("steps", "updates", "replay_steps"))
    wait_for(lambda: max(curve("pong"), default=0) > resumed["steps"])
    assert curve("pong")[: len(points)] == points and curve("pong") == sorted(curve("pong"))

    compose.set(f"{shared} --steps 2000\nQFLEET_GAME=catch")
    compose(up)
    compose.status_when(lambda status: status["state"] == "finished")
    wait_for(lambda: "This container rests" in compose("logs learner"))
    wait_for(lambda: curve("catch") and curve("pong"))

    compose.set(f"{shared}\nQFLEET_GAME=pnog")
    compose(up)
    wait_for(lambda: "This container rests" in compose("logs learner"))
    wait_for(lambda: json.loads(compose("ps --format json learner"))["Health"] == "unhealthy")
    assert compose("logs learner").count("This container rests") == 1
