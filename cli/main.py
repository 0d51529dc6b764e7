"""The `qfleet` command. A subcommand's module is imported only when it runs."""

import argparse
import importlib
import logging
import signal
import sys

from qfleet.core import QfleetError

from .parser import build_parser


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return _run(build_parser().parse_args(arguments or ["--help"]))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (QfleetError, OSError) as error:
        print(f"qfleet: {error}", file=sys.stderr)
        return 1


def _run(options: argparse.Namespace) -> int:
    from qfleet.core.machine import collect_garbage_less_often
    from qfleet.replay.channels.connection import RedisError

    from .display import ConsoleHandler

    collect_garbage_less_often()
    logger = logging.getLogger("qfleet")
    logger.handlers, logger.propagate = [ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    # As an exception, so that environments are closed. Under nohup, SIGHUP stays ignored.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    module, _, name = options.function.partition(".")
    try:
        exit_code: int = getattr(importlib.import_module(f".{module}", __package__), name)(options)
    except RedisError as error:
        raise QfleetError(f"Redis says: {error}") from None
    return exit_code
