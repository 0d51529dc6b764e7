"""`--listen` and `join` across network namespaces, and a Redis and Ray of the user's own."""

import secrets
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
import redis

from qfleet.cli.main import main
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.credentials import cluster_secret
from qfleet.deploy.launch import Endpoint
from qfleet.deploy.live_runs import live_runs
from qfleet.deploy.ray.handshake import Invitation, own_versions, serve_handshakes
from qfleet.deploy.ray.node import prepare_node
from qfleet.deploy.supervise.servers import own_redis_address
from tests.commands import TRAIN_CATCH, descendants, still_running, wait_for
from tests.helpers import assert_log_counts_each_segment_once, running_redis
from tests.machines import Machine, make_switch

OWN_CODE = """
import gymnasium, torch
def world():
    return gymnasium.make("CartPole-v1")
def loss(*arguments):
    from qfleet.learner.losses import td_loss
    return td_loss(*arguments)
def network(shape, outputs):
    return torch.nn.Linear(*shape, outputs)
"""


@pytest.fixture
def machines(qfleet):
    with ExitStack() as stack:
        switch = stack.enter_context(closing(make_switch()))
        made = [Machine(qfleet.runtime, switch, number) for number in (1, 2)]
        for machine in made:
            stack.callback(machine.end_all)
        yield made


def runs_actors(head, count):
    return head.status_when("run", lambda status: status["actors_running"] == count)


def assert_nowhere(secret_words, processes, outputs):
    stored = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    for word in secret_words:
        assert len(word) >= 32 and word.encode() not in stored
        assert not any(word in text for text in [*processes, *outputs])


def test_a_machine_joins_is_capped_and_follows_a_restarted_head_to_the_end(machines):
    head, other = machines
    line = f"{TRAIN_CATCH} --listen {head.ip} --actors 0"
    train = head.start(line)
    join_line = next(line for line in train.stdout if " join " in line).partition("qfleet join")[2]
    join = other.spawn(f"join {join_line} --actors 2")
    first = runs_actors(head, 2)
    assert set(first["actor_pids"]) <= {process.pid for process in descendants(join)}
    learner_pid = head.trains_on("run")["learner_pid"]
    head("scale 1")
    assert runs_actors(head, 1)["actors_wanted"] == 1
    head("scale auto")
    assert runs_actors(head, 2)["learner_pid"] == learner_pid

    secret_words = cluster_secret(), live_runs()[0].launch.address.password
    processes = [" ".join(it.cmdline()) for it in descendants(train) + descendants(join)]
    head("stop")
    steps = head.status("run")["steps"]
    resumed = head.start(f"{line} --steps {steps + 500}")
    assert resumed.wait(120) == 0 and join.wait(30) == 0
    assert_log_counts_each_segment_once(RunFolder(Path("run")), head.status("run")["steps"])
    assert_nowhere(secret_words, processes, [it.stdout.read() for it in (train, resumed, join)])

    assert [machine.unroutable_packets() for machine in machines] == [0, 0]
    planted = "import socket; socket.socket().connect_ex(('192.0.2.1', 80))"
    subprocess.run([*other.namespace.enter, sys.executable, "-c", planted], check=True)
    assert other.unroutable_packets() > 0


def test_a_machine_that_vanishes_is_dropped_and_joins_again_when_it_is_back(machines):
    head, other = machines
    Path("own.py").write_text(OWN_CODE)
    line = f"{TRAIN_CATCH.replace('catch', 'own:world')} --network.module own:network"
    line += " --learner.loss own:loss"
    head.start(f"{line} --listen {head.ip} --actors 1")
    Path("own.py").unlink()  # No other process has it, unless the head sends it.
    join = other.spawn(f"join {head.ip} --actors 1")
    runs_actors(head, 2)
    learner_pid = head.trains_on("run")["learner_pid"]

    other.plug(is_in=False)
    head.status_when("run", lambda s: s["actors_running"] == s["actors_wanted"] == 1)
    head.trains_on("run")
    other.plug(is_in=True)
    assert runs_actors(head, 2)["learner_pid"] == learner_pid

    processes = descendants(join)
    join.kill()
    wait_for(lambda: not still_running(processes), 30)
    head("stop")
    assert_log_counts_each_segment_once(RunFolder(Path("run")), head.status("run")["steps"])


@pytest.mark.parametrize(
    ("secret", "versions", "cause"),
    [
        ("the secret of another head", {}, "wrong secret"),
        ("the secret of this machine", {"qfleet": "0.0.1"}, "of qfleet differ: the head has 0.0.1"),
        ("the secret of this machine", {"ray": "2.0.0"}, "of ray differ: the head has 2.0.0"),
    ],
)
def test_a_wrong_secret_or_version_is_refused_by_name(qfleet, secret, versions, cause):
    Path("secret").write_bytes("the secret of this machine\r\n".encode("utf-8-sig"))
    invitation = Invitation(versions=own_versions() | versions)
    with serve_handshakes(Endpoint("127.0.0.1", 0), secret, lambda: invitation) as endpoint:
        join = qfleet.spawn(f"join {endpoint}")
        assert join.wait(30) == 1
    [line] = join.stdout.readlines()
    assert cause in line


@pytest.fixture
def users_redis(tmp_path_factory, monkeypatch):
    address = own_redis_address(tmp_path_factory.mktemp("r"), "127.0.0.1")
    monkeypatch.setenv("QFLEET_REDIS_PASSWORD", address.password)
    with running_redis(tmp_path_factory.mktemp("r"), address):
        yield address


def test_a_redis_that_cannot_serve_is_refused_by_name(qfleet, users_redis, monkeypatch, capsys):
    def refusal(url=users_redis.url):
        assert main([*TRAIN_CATCH.split(), "--redis", url]) == 1
        assert not Path("run").exists()
        [line] = capsys.readouterr().err.splitlines()
        return line

    client = users_redis.connect()
    client.config_set("maxmemory", "20mb")
    assert "maxmemory of 21 MB" in refusal()
    client.config_set("maxmemory-policy", "allkeys-lru")
    assert "allkeys-lru" in refusal()
    message = refusal(users_redis.url.replace("//", "//:hunter2@"))
    assert "process list" in message and "hunter2" not in message
    monkeypatch.setenv("QFLEET_REDIS_PASSWORD", "wrong")
    assert "refused the password" in refusal()
    monkeypatch.delenv("QFLEET_REDIS_PASSWORD")
    assert "wants a password" in refusal()
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(users_redis.url).ping()


def test_the_users_own_ray_and_redis_are_used_and_left_as_they_were(qfleet, users_redis):
    client, theirs = users_redis.connect(), {b"theirs": b"1", b"qfleet:another-run:steps": b"2"}
    client.mset(theirs)
    folder, token = qfleet.runtime / "r", secrets.token_hex(32)
    folder.mkdir()
    start_ray = f"""
import ray, sys
ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=10**8,
         _node_ip_address="127.0.0.1", _temp_dir="{folder}/ray")
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""
    environment = prepare_node(folder, token)
    with subprocess.Popen(
        [sys.executable, "-c", start_ray],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as cluster:
        line = f"{TRAIN_CATCH} --redis {users_redis.url} --ray {cluster.stdout.readline()}"
        on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        refused = qfleet.start(line, **on_loopback, RAY_AUTH_TOKEN="wrong")
        assert refused.wait(60) == 1
        assert "wrong or missing token" in refused.stdout.readlines()[-1]

        qfleet.start(line, **on_loopback, RAY_AUTH_TOKEN=token)
        [actor] = map(psutil.Process, qfleet.trains_on("run")["actor_pids"])
        assert actor in descendants(cluster) and client.dbsize() > len(theirs)
        qfleet("stop")
        wait_for(lambda: not still_running([actor]), 30)
        assert any(process.name() == "raylet" for process in still_running(descendants(cluster)))
    assert {key: client.get(key) for key in client.scan_iter()} == theirs
