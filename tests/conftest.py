import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from qfleet.deploy.supervise.servers import own_redis_address, temporary_redis
from tests.commands import Commands
from tests.helpers import Pipeline, fresh, preset_settings, running_redis

settings.register_profile("qfleet", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("qfleet")
torch.set_num_threads(1)
# Each of the many processes that tests start would otherwise compile the source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_sessionstart(session):
    """Fills Numba's cache once, before the workers would each compile the same loops."""
    if not hasattr(session.config, "workerinput") and session.config.args == ["tests"]:
        with tempfile.TemporaryDirectory() as folder, temporary_redis() as address:
            settings = preset_settings("pong", {"replay.min-steps": 100, "games": 1})
            Pipeline(settings, Path(folder), address).run_to(600).stop()


def pytest_collection_modifyitems(items):
    """The long tests start first, so that no core is idle at the end."""
    items.sort(key=lambda item: item.path.parent.name != "system" and "solves" not in item.name)


@pytest.fixture(scope="session")
def redis_server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = own_redis_address(Path(folder))
        with running_redis(Path(folder), address):
            yield address


@pytest.fixture(autouse=True)
def default_logging():
    """`main` sends our log to the console, where `caplog` would not see it."""
    yield
    logger = logging.getLogger("qfleet")
    logger.handlers, logger.propagate = [], True


@pytest.fixture
def address(redis_server):
    return fresh(redis_server)


@pytest.fixture
def tasks(qfleet):
    shutil.copy(Path(__file__).with_name("tasks.py"), "tasks.py")


@pytest.fixture
def qfleet(tmp_path, monkeypatch):
    """The real command, in a folder of its own, seeing only this test's runs."""
    runtime = Path(tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.setenv("QFLEET_RUNTIME_DIR", str(runtime))
    monkeypatch.setenv("QFLEET_SECRET_FILE", str(tmp_path / "secret"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    commands, modules_before = Commands(runtime), set(sys.modules)
    yield commands
    # The next test may use the same file name.
    for name in sorted(sys.modules.keys() - modules_before):
        is_orphan = "." in name and name.partition(".")[0] not in sys.modules
        if is_orphan or str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]
    commands.end_all()
    shutil.rmtree(runtime, ignore_errors=True)
