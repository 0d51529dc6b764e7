"""`./run`, with stand-ins for Python that only write down what they are asked."""

import shutil
import subprocess
from pathlib import Path

PYTHON = """#!/bin/sh
case "$1 $2" in
  "-V ") echo "Python {version}" ;;
  "-m venv") echo "venv {version} $3" >>log
    mkdir -p .venv/bin; cp "$0" .venv/bin/python; cp /bin/true .venv/bin/qfleet ;;
  "-m pip") [ "$3" != install ] || [ ! -e broken ] ;;
esac
"""


def test_it_picks_a_python_with_wheels_and_starts_again_after_a_failed_install(tmp_path):
    for name in "run", "pyproject.toml", "constraints.txt", ".python-version":
        shutil.copy(Path(__file__).parents[2] / name, tmp_path)
    for name, version in {"python3": "3.15.1", "python3.14": "3.14.8", "redis-server": ""}.items():
        (tmp_path / name).write_text(PYTHON.format(version=version))
        (tmp_path / name).chmod(0o755)

    def run():
        return subprocess.call(["./run"], cwd=tmp_path, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})

    (tmp_path / "broken").touch()
    assert run() != 0
    (tmp_path / "broken").unlink()
    assert run() == run() == 0
    (tmp_path / ".venv" / "installed").unlink()  # As in one that the user made.
    assert run() == 0
    assert (tmp_path / "log").read_text() == "venv 3.14.8 --clear\n" * 2
