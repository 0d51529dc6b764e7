"""Every command and its flags. Nothing slow is imported here, so `--help` answers at once."""

import argparse
import os
from pathlib import Path
from typing import Any, TypeAlias

from qfleet.core.settings import MAX_ACTORS

from .arguments import Parser, ShowVersion, add_setting_flags, add_trust_flag, whole_number

Commands: TypeAlias = "argparse._SubParsersAction[Any]"


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="qfleet", description="Train DQN agents with a fleet of actors.")
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (
        *(_add_train, _add_manage, _add_play, _add_sweep, _add_report),
        *(_add_benchmark, _add_join, _add_values),
    ):
        add(commands)
    return parser


def _command(commands: Commands, name: str, function: str, summary: str) -> argparse.ArgumentParser:
    """`function` is `module.name`, within this package."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=description
    )
    parser.set_defaults(function=function)
    return parser


def _add_train(commands: Commands) -> None:
    parser = _command(commands, "train", "train.train", "train an agent, or resume a run")
    parser.usage = "qfleet train ENV [--run DIR] [--config FILE.toml] [--SETTING VALUE ...]"
    parser.description = "Flags beat the file, which beats the preset or a resumed run's settings."
    common = parser.add_argument_group("common flags")
    common.add_argument("--run", type=Path, metavar="DIR", help="the run folder, new or to resume")
    _add_settings(parser, common)
    cluster = parser.add_argument_group("other machines (not saved with the run)")
    cluster.add_argument(
        "--listen", metavar="HOST[:PORT]", help="let machines join at this address of this one"
    )
    _add_server_flags(cluster)
    add_trust_flag(parser.add_argument_group("your own code"))


def _add_benchmark(commands: Commands) -> None:
    parser = _command(
        commands, "benchmark", "benchmark.benchmark", "check this machine, and size a run"
    )
    parser.usage = "qfleet benchmark [ENV] [--json] [--config FILE.toml] [--SETTING VALUE ...]"
    common = parser.add_argument_group("common flags")
    common.add_argument("--json", action="store_true", help="print JSON")
    _add_settings(parser, common)
    add_trust_flag(parser.add_argument_group("your own code"))


def _add_settings(parser: argparse.ArgumentParser, common: Any) -> None:
    parser.add_argument(
        "env",
        nargs="?",
        metavar="ENV",
        help="such as pong, CartPole-v1, grid4x3 or module:function",
    )
    common.add_argument("--config", type=Path, metavar="FILE.toml", help="settings, by flag name")
    add_setting_flags(parser, common)


def _add_server_flags(group: Any) -> None:
    group.add_argument("--redis", metavar="URL", help="use your own Redis: redis://HOST:PORT")
    group.add_argument("--ray", metavar="ADDRESS", help="use your own Ray: HOST:PORT or auto")


def _add_manage(commands: Commands) -> None:
    status = _command(commands, "status", "manage.status", "show how a run is doing")
    status.add_argument("--json", action="store_true", help="print JSON")
    scale = _command(commands, "scale", "manage.scale", "change the number of actors of a live run")
    scale.add_argument(
        "actors",
        type=lambda text: None if text == "auto" else whole_number(0, MAX_ACTORS)(text),
        metavar="N",
        help="in a cluster, a cap on the slots used; auto undoes it, and 0 pauses the run",
    )
    stop = _command(commands, "stop", "manage.stop", "save a live run and stop it")
    for parser in status, scale, stop:
        parser.add_argument(
            "--run",
            type=Path,
            default=os.environ.get("QFLEET_RUN") or None,
            metavar="DIR",
            help="the run folder; not needed when one run is live",
        )


def _add_play(commands: Commands) -> None:
    evaluate = _command(commands, "eval", "play.evaluate", "play whole games with a trained policy")
    video = _command(
        commands, "video", "play.video", "record a game, beside its Q-values and bonus"
    )
    export = _command(commands, "export", "play.export", "write a policy to share, with its scores")
    video.add_argument(
        "--out", type=Path, metavar="FILE", help="an .mp4 or a .gif [the folder's name, with .mp4]"
    )
    video.add_argument(
        "--steps",
        type=whole_number(1, 10**8),
        metavar="N",
        help="the most to record [the whole game; in a GIF, 2,000]",
    )
    export.add_argument(
        "--out", type=Path, required=True, metavar="PATH", help="a folder, or a .safetensors file"
    )
    for parser in evaluate, export:
        parser.add_argument(
            "--episodes",
            type=whole_number(1, 10_000),
            default=10,
            metavar="N",
            help="games to play [10]",
        )
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    evaluate.add_argument("--env", metavar="ENV", help="play in this environment instead")
    for parser in evaluate, video, export:
        parser.add_argument("run", type=Path, metavar="DIR", help="a run folder or an export")
        parser.add_argument(
            "--best", action="store_true", help="use the policy that did best during training"
        )
        parser.add_argument(
            "--seed",
            type=whole_number(0, 10**15),
            default=0,
            metavar="S",
            help="picks the games [0]",
        )
        add_trust_flag(parser)


def _add_sweep(commands: Commands) -> None:
    parser = _command(commands, "sweep", "sweep.sweep", "run a grid of games, seeds and settings")
    parser.add_argument(
        "file", type=Path, metavar="FILE.toml", help="settings, of which each list is an axis"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="holds a run for each cell [runs/FILE]"
    )
    parser.add_argument(
        "--jobs",
        type=whole_number(1, 1000),
        metavar="N",
        help="cells to run at once [as many as there is room for]",
    )
    parser.add_argument(
        "--check", action="store_true", help="check and list the cells, and run none"
    )
    _add_server_flags(parser)
    add_trust_flag(parser)


def _add_report(commands: Commands) -> None:
    parser = _command(commands, "report", "sweep.report", "compare runs on one HTML page")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="runs, or folders that hold runs"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("report.html"), metavar="FILE.html", help="[report.html]"
    )


def _add_join(commands: Commands) -> None:
    parser = _command(
        commands, "join", "manage.join", "lend this machine to a run started with --listen"
    )
    parser.add_argument("address", metavar="ADDRESS", help="HOST:PORT, as `train` printed it")
    parser.add_argument(
        "--actors",
        type=whole_number(1, MAX_ACTORS),
        metavar="N",
        help="actor slots to offer [one for each core, as memory allows]",
    )


def _add_values(commands: Commands) -> None:
    learned = _command(
        commands, "values", "values.values", "show a run's learned values or weights"
    )
    learned.add_argument("run", type=Path, metavar="DIR", help="the run folder")
    exact = _command(commands, "solve", "values.solve", "find the exact values, by value iteration")
    source = exact.add_mutually_exclusive_group(required=True)
    source.add_argument("env", nargs="?", metavar="ENV", help="one with a known model, as grid4x3")
    source.add_argument(
        "--run", type=Path, metavar="DIR", help="estimate the model from this run's replay"
    )
    exact.add_argument("--gamma", metavar="G", help="the discount [as in training]")
    for parser in learned, exact:
        parser.add_argument("--json", action="store_true", help="print JSON")
        add_trust_flag(parser)
