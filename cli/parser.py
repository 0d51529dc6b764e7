"""Every command and its flags. Nothing slow is imported here, so `--help` answers at once."""

import os
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from qfleet.core.settings import MAX_ACTORS, OPTION

from .arguments import Parser, ShowVersion, add_setting_flags, add_trust_flag, whole_number

# For each command, its function as `module.name` within this package, and what it does.
_COMMANDS = {
    "train": ("train.train", "train an agent, or resume a run"),
    "status": ("manage.status", "show how a run is doing"),
    "scale": ("manage.scale", "change the number of actors of a live run"),
    "stop": ("manage.stop", "save a live run and stop it"),
    "eval": ("play.evaluate", "play whole episodes with a trained policy"),
    "video": ("play.video", "record an episode, beside its Q-values and bonus"),
    "export": ("play.export", "write a policy to share, with its scores"),
    "sweep": ("sweep.sweep", "run a grid of games, seeds and settings"),
    "report": ("sweep.report", "compare runs on one HTML page"),
    "benchmark": ("benchmark.benchmark", "check this machine, and size a run"),
    "join": ("manage.join", "lend this machine to a run started with --listen"),
    "values": ("values.values", "show a run's learned values or weights"),
    "solve": ("values.solve", "find the exact values, by value iteration"),
}


def build_parser() -> ArgumentParser:
    parser = Parser(prog="qfleet", description="Train DQN agents with a fleet of actors.")
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    of: dict[str, ArgumentParser] = {}
    for name, (function, summary) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        of[name] = commands.add_parser(name, help=summary, description=description)
        of[name].set_defaults(function=function)
    _add_training(of["train"], of["benchmark"])
    _add_managing(of["status"], of["scale"], of["stop"], of["join"])
    _add_playing(of["eval"], of["video"], of["export"])
    _add_results(of["sweep"], of["report"], of["values"], of["solve"])
    for name in "status", "eval", "benchmark", "values", "solve":
        of[name].add_argument("--json", action="store_true", help="print JSON")
    for name in "train", "benchmark", "eval", "video", "export", "sweep", "values", "solve":
        add_trust_flag(of[name].add_argument_group("your own code"))
    return parser


def _add_training(train: ArgumentParser, benchmark: ArgumentParser) -> None:
    train.usage = "qfleet train ENV [--run DIR] [--config FILE.toml] [--SETTING VALUE ...]"
    train.description = "Flags beat the file, which beats the preset or a resumed run's settings."
    benchmark.usage = "qfleet benchmark [ENV] [--json] [--config FILE.toml] [--SETTING VALUE ...]"
    for parser in train, benchmark:
        examples = "such as pong, CartPole-v1, grid4x3 or module:function"
        parser.add_argument("env", nargs="?", metavar="ENV", help=examples)
        common = parser.add_argument_group("common flags")
        if parser is train:
            _add_path(common, "--run", "DIR", "the run folder, new or to resume")
        _add_path(common, "--config", "FILE.toml", "settings, by flag name")
        add_setting_flags(parser, common)
        _add_env_options(common)
    cluster = train.add_argument_group("other machines (not saved with the run)")
    cluster.add_argument("--listen", metavar="HOST[:PORT]", help="let machines join this one there")
    _add_servers(cluster)


def _add_managing(*parsers: ArgumentParser) -> None:
    status, scale, stop, join = parsers
    scale.add_argument(
        "actors",
        type=lambda text: None if text == "auto" else whole_number(0, MAX_ACTORS)(text),
        metavar="N",
        help="in a cluster, a cap on the slots used; auto undoes it, and 0 pauses the run",
    )
    for parser in status, scale, stop:
        _add_path(parser, "--run", "DIR", "the run folder; not needed when one run is live")
        parser.set_defaults(run=os.environ.get("QFLEET_RUN") or None)
    join.add_argument("address", metavar="ADDRESS", help="HOST:PORT, as `train` printed it")
    _add_number(join, "--actors", 1, MAX_ACTORS, "slots to offer [one a core, as memory allows]")


def _add_playing(evaluate: ArgumentParser, video: ArgumentParser, export: ArgumentParser) -> None:
    evaluate.add_argument("--env", metavar="ENV", help="play in this environment instead")
    for parser in evaluate, video:
        _add_env_options(parser)
    _add_path(video, "--out", "FILE", "an .mp4 or a .gif [the folder's name, with .mp4]")
    _add_number(video, "--steps", 1, 10**8, "the most to record [an episode; in a GIF, 2,000]")
    _add_path(export, "--out", "PATH", "a folder, or a .safetensors file", required=True)
    export.add_argument("--onnx", action="store_true", help="also write it as ONNX")
    for parser in evaluate, export:
        _add_number(parser, "--episodes", 1, 10_000, "episodes to play [10]", default=10)
    for parser in evaluate, video, export:
        _add_path(parser, "run", "DIR", "a run folder or an export")
        choice = parser.add_mutually_exclusive_group()
        choice.add_argument("--best", action="store_true", help="use the best evaluated policy")
        _add_number(choice, "--step", 0, 10**15, "use the policy that was kept at this step")
        _add_number(parser, "--seed", 0, 10**15, "picks the episodes [0]", default=0)


def _add_results(*parsers: ArgumentParser) -> None:
    sweep, report, values, solve = parsers
    _add_path(sweep, "file", "FILE.toml", "settings, of which each list is an axis")
    _add_path(sweep, "--out", "DIR", "holds a run for each cell [runs/FILE]")
    _add_number(sweep, "--jobs", 1, 1000, "cells to run at once [as many as there is room for]")
    sweep.add_argument("--check", action="store_true", help="check and list the cells; run none")
    _add_servers(sweep)
    _add_path(report, "folders", "DIR", "runs, or folders that hold runs", nargs="+")
    _add_path(report, "--out", "FILE.html", "[report.html]", default="report.html")
    _add_path(values, "run", "DIR", "the run folder")
    source = solve.add_mutually_exclusive_group(required=True)
    source.add_argument("env", nargs="?", metavar="ENV", help="one with a known model, as grid4x3")
    _add_path(source, "--run", "DIR", "estimate the model from this run's replay")
    _add_env_options(solve)
    solve.add_argument("--gamma", metavar="G", help="the discount [as in training]")


def _add_env_options(group: Any) -> None:
    """For the help alone: `Parser` reads them."""
    text = "a keyword argument of the environment"
    group.add_argument(f"--{OPTION}KEY", dest=SUPPRESS, metavar="VALUE", help=text)


def _add_servers(group: Any) -> None:
    group.add_argument("--redis", metavar="URL", help="use your own Redis: redis://HOST:PORT")
    group.add_argument("--ray", metavar="ADDRESS", help="use your own Ray: HOST:PORT or auto")


def _add_path(group: Any, flag: str, metavar: str, text: str, **options: object) -> None:
    group.add_argument(flag, type=Path, metavar=metavar, help=text, **options)


def _add_number(group: Any, flag: str, least: int, most: int, text: str, **options: int) -> None:
    group.add_argument(flag, type=whole_number(least, most), metavar="N", help=text, **options)
