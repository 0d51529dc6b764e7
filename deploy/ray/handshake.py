"""Where `qfleet join` learns the head's versions and finds its Ray.

The caller sends a random line. The answer is signed with that and the secret, so the secret
itself is never sent.
"""

import hmac
import secrets
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from socketserver import StreamRequestHandler, ThreadingTCPServer

from pydantic import BaseModel

from qfleet.core import QfleetError
from qfleet.deploy.launch import Endpoint

HANDSHAKE_SECONDS = 1.0
_GREETING = b"qfleet"
_LONGEST_LINE_BYTES = 4096
_TIMEOUT_SECONDS = 5


class Invitation(BaseModel):
    versions: dict[str, str]
    ray_address: str | None = None
    """None while the head's Ray is starting."""
    is_finished: bool = False


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024


def own_versions() -> dict[str, str]:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Python": python} | {name: version(name) for name in ("qfleet", "ray", "ale-py")}


def check_versions(head_versions: dict[str, str], machine: str) -> None:
    for name, ours in own_versions().items():
        if (theirs := head_versions.get(name)) != ours:
            raise QfleetError(
                f"the versions of {name} differ: the head has {theirs}, and {machine} has {ours}"
            )


@contextmanager
def serve_handshakes(
    endpoint: Endpoint, secret: str, invite: Callable[[], Invitation]
) -> Iterator[Endpoint]:
    class Handler(StreamRequestHandler):
        timeout = _TIMEOUT_SECONDS

        def handle(self) -> None:
            with suppress(OSError):
                challenge = self.rfile.readline(_LONGEST_LINE_BYTES)
                body = invite().model_dump_json().encode() + b"\n"
                self.wfile.write(b" ".join([_GREETING, _sign(secret, challenge, body), body]))

    with _Server(endpoint, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield Endpoint(endpoint.host, server.server_address[1])
        finally:
            server.shutdown()


def handshake(endpoint: Endpoint, secret: str) -> tuple[Invitation, str]:
    """The invitation, and this machine's address on the way. `OSError` if nobody answers."""
    challenge = secrets.token_hex(16).encode() + b"\n"
    with socket.create_connection(endpoint, _TIMEOUT_SECONDS) as connection:
        connection.sendall(challenge)
        with connection.makefile("rb") as reader:
            answer = reader.readline(_LONGEST_LINE_BYTES)
        own_ip = connection.getsockname()[0]
    if not answer:
        raise ConnectionError("the connection was closed")
    greeting, _, signed = answer.partition(b" ")
    signature, _, body = signed.partition(b" ")
    if greeting != _GREETING:
        raise QfleetError(f"{endpoint} is not a qfleet head; use the address that `train` printed")
    if not hmac.compare_digest(signature, _sign(secret, challenge, body)):
        raise QfleetError(f"wrong secret: this machine's is not that of the head at {endpoint}")
    return Invitation.model_validate_json(body), own_ip


def _sign(secret: str, challenge: bytes, body: bytes) -> bytes:
    return hmac.new(secret.encode(), challenge + body, "sha256").hexdigest().encode()
