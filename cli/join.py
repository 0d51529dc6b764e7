"""`qfleet join`"""

import argparse

from ..agent import machine
from ..deploy.credentials import cluster_secret
from ..deploy.join import join as lend_this_machine
from ..deploy.launch import ACTOR_BYTES
from ..deploy.network import parse_endpoint


def join(options: argparse.Namespace) -> int:
    room = max(1, min(machine.cores(), machine.available_bytes() // ACTOR_BYTES - 1))
    return lend_this_machine(
        parse_endpoint(options.address), cluster_secret(), options.actors or room
    )
