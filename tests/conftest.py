import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from qfleet.deploy.processes import Children
from qfleet.deploy.servers import start_redis
from qfleet.replay.connection import Address

from .commands import Commands
from .helpers import fresh

settings.register_profile("qfleet", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("qfleet")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def redis_server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, Children(Path(folder)) as children:
        address = Address(f"{folder}/redis.sock")
        start_redis(children, address)
        yield address


@pytest.fixture
def address(redis_server):
    return fresh(redis_server)


@pytest.fixture
def qfleet(tmp_path, monkeypatch):
    """The real command, in a folder of its own, seeing only this test's runs."""
    runtime = Path(tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.setenv("QFLEET_RUNTIME_DIR", str(runtime))
    monkeypatch.chdir(tmp_path)
    commands = Commands(runtime)
    yield commands
    commands.end_all()
    shutil.rmtree(runtime, ignore_errors=True)
