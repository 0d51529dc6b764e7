"""Secrets come only from a file or the environment, never from the command line."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from qfleet.core import QfleetError

_SHORTEST_SECRET = 16


def given_secret(variable: str) -> str | None:
    if os.environ.get(variable):
        return os.environ[variable]
    file = os.environ.get(f"{variable}_FILE")
    return _read(Path(file)) if file else None


def secret_file() -> Path:
    default = Path.home() / ".config" / "qfleet" / "secret"
    return Path(os.environ.get("QFLEET_SECRET_FILE") or default)


def cluster_secret(makes_one: bool = False) -> str:
    """What a head and its machines share. It outlasts a run, so that they can join it again."""
    secret, file = os.environ.get("QFLEET_SECRET", "").strip(), secret_file()
    if not secret and not file.exists():
        if not makes_one:
            raise QfleetError(
                f"there is no secret in {file}; copy the head's there, or name it in "
                "QFLEET_SECRET_FILE, or give it in QFLEET_SECRET"
            )
        _make(file)
    secret = secret or _read(file)
    if len(secret) < _SHORTEST_SECRET or not (secret.isascii() and secret.isprintable()):
        raise QfleetError(f"the secret should be at least {_SHORTEST_SECRET} ASCII characters")
    return secret


def _make(file: Path) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as new, suppress(FileExistsError):
        new.write(secrets.token_hex(32))
        new.flush()
        os.link(new.name, file)  # Of two runs that start together, both get the first one's.


def _read(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace").strip()
