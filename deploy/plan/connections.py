"""Checks `--listen`, `--redis` and `--ray` before anything starts."""

import hashlib
import ipaddress
import socket
from dataclasses import replace
from urllib.parse import urlsplit

import psutil

from qfleet.core import QfleetError
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.credentials import given_secret
from qfleet.deploy.launch import Connections, Endpoint
from qfleet.replay.channels import Address

DEFAULT_PORT = 7340
_RAY_PORT = 6379


def plan_connections(listen: str | None, redis: str | None, ray: str | None) -> Connections:
    if listen and ray:
        raise QfleetError("--listen starts a Ray cluster and --ray uses yours; give one of them")
    endpoint = _join_endpoint(listen) if listen else None
    ray, own_ip = _reach_ray(ray) if ray else (None, endpoint.host if endpoint else None)
    server = _redis_address(redis) if redis else None
    if server and own_ip and not is_loopback(own_ip):
        host = urlsplit(server.url).hostname
        if host is None or is_loopback(_resolve(host)):
            raise QfleetError(
                f"actors on other machines could not reach Redis at {server.url}; "
                "give its address on the network"
            )
    return Connections(listen=endpoint, redis=server, ray=ray, own_ip=own_ip)


def for_run(server: Address, folder: RunFolder) -> Address:
    """The prefix is the same at each resume, which can so delete what a killed run left."""
    place = socket.gethostname().encode() + bytes(folder.path.resolve())
    return replace(server, prefix=f"qfleet:{hashlib.sha256(place).hexdigest()[:12]}:")


def parse_endpoint(text: str, default_port: int = DEFAULT_PORT) -> Endpoint:
    host, colon, port = text.strip().partition(":")
    if not (host.isascii() and host.replace("-", "").replace("_", "").replace(".", "").isalnum()):
        raise QfleetError(f"{text!r} should be HOST or HOST:PORT, with a name or an IPv4 address")
    if colon and not (port.isdecimal() and 0 < int(port) < 2**16):
        raise QfleetError(f"{text!r} should be HOST or HOST:PORT, with a port from 1 to 65535")
    return Endpoint(host, int(port or default_port))


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def is_free(endpoint: Endpoint) -> bool:
    try:
        socket.create_server(endpoint).close()
    except OSError:
        return False
    return True


def _join_endpoint(listen: str) -> Endpoint:
    host, port = parse_endpoint(listen)
    ip = _resolve(host)
    addresses = [address for group in psutil.net_if_addrs().values() for address in group]
    own_ips = [address.address for address in addresses if address.family == socket.AF_INET]
    # Many systems give their own name a loopback address, which no other machine could use.
    if ip not in own_ips or (is_loopback(ip) and host not in (ip, "localhost")):
        raise QfleetError(
            f"--listen {host}: give the address at which other machines reach this one; "
            f"it has {', '.join(own_ips)}"
        )
    if not is_free(Endpoint(ip, port)):
        raise QfleetError(
            f"--listen: port {port} is not free; name another, as in {host}:{port + 10}"
        )
    return Endpoint(ip, port)


def _redis_address(url: str) -> Address:
    url = url.strip() if "://" in url else f"redis://{url.strip()}"
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise QfleetError(f"--redis should be a URL, such as redis://HOST:PORT: {error}") from None
    if parts.password or "password=" in parts.query:
        raise QfleetError(
            "--redis holds a password, which other users can see in the process list; give it in "
            "QFLEET_REDIS_PASSWORD, or its file in QFLEET_REDIS_PASSWORD_FILE"
        )
    return Address(url, given_secret("QFLEET_REDIS_PASSWORD"))


def _reach_ray(address: str) -> tuple[str, str]:
    """The head's address, and this machine's on the way there."""
    from qfleet.deploy.ray.pool_process import find_head

    if address.startswith("ray://"):
        raise QfleetError("--ray takes the head's HOST:PORT or auto, on a machine of the cluster")
    head = parse_endpoint(find_head(address), _RAY_PORT)
    try:
        with socket.create_connection(head, timeout=5) as connection:
            return str(head), connection.getsockname()[0]
    except OSError as error:
        raise QfleetError(f"--ray {address}: no Ray cluster answers: {error}") from None


def _resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError) as error:
        raise QfleetError(f"cannot find the host {host!r}: {error}") from None
