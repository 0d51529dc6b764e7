"""The `qfleet` command. Each subcommand imports what it needs as it runs, so `--help` is quick."""

import argparse
import logging
import signal
import sys
from importlib.metadata import version

from ..agent.errors import QfleetError
from ..replay.connection import RedisError
from . import evaluate, join, manage, train, values
from .arguments import Parser
from .display import ConsoleHandler


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="qfleet", description="Train DQN agents with a fleet of actors.")
    parser.add_argument("--version", action="version", version=f"qfleet {version('qfleet')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (train, join, manage, evaluate, values):
        module.add_commands(commands)
    return parser


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    logger = logging.getLogger("qfleet")
    logger.handlers, logger.propagate = [ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    try:
        options = build_parser().parse_args(arguments or ["--help"])
        exit_code: int = options.command(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except RedisError as error:
        return _fail(f"Redis says: {error}")
    except (QfleetError, OSError) as error:
        return _fail(str(error))
    return exit_code


def _fail(message: str) -> int:
    print(f"qfleet: {message}", file=sys.stderr)
    return 1
