"""`qfleet join`"""

import argparse

from ..agent import machine
from ..agent.settings import MAX_ACTORS
from .arguments import Commands, whole_number


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("join", help="lend this machine to a run started with --listen")
    parser.add_argument("address", metavar="ADDRESS", help="HOST:PORT, as `train` printed it")
    parser.add_argument(
        "--actors",
        type=whole_number(1, MAX_ACTORS),
        metavar="N",
        help="actor slots to offer [one for each core, as memory allows]",
    )
    parser.set_defaults(command=join)


def join(options: argparse.Namespace) -> int:
    from ..deploy.credentials import cluster_secret
    from ..deploy.join import join
    from ..deploy.launch import ACTOR_BYTES
    from ..deploy.network import parse_endpoint

    room = max(1, min(machine.cores(), machine.available_bytes() // ACTOR_BYTES - 1))
    return join(parse_endpoint(options.address), cluster_secret(), options.actors or room)
