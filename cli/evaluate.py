"""`qfleet eval`"""

import argparse
import json
from pathlib import Path
from statistics import fmean, pstdev

from rich.progress import Progress

from ..agent.run_folder import RunFolder
from .arguments import Commands, whole_number
from .display import console


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("eval", help="play whole games with a run's latest checkpoint")
    parser.add_argument("run", type=Path, metavar="DIR", help="the run folder")
    parser.add_argument(
        "--episodes",
        type=whole_number(1, 10_000),
        default=10,
        metavar="N",
        help="games to play [10]",
    )
    parser.add_argument(
        "--seed", type=whole_number(0, 10**15), default=0, metavar="S", help="picks the games [0]"
    )
    parser.add_argument(
        "--best", action="store_true", help="use the policy that did best during training instead"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(command=evaluate)


def evaluate(options: argparse.Namespace) -> int:
    settings = RunFolder(options.run).read_settings()
    import torch

    from ..actors.evaluation import Match
    from ..agent.policy import load_policy

    torch.set_num_threads(1)
    match = Match(load_policy(options.run, options.best), options.episodes, options.seed)
    is_watched = console.is_interactive and not options.json
    with Progress(console=console, transient=True, disable=not is_watched) as progress:
        games = progress.add_task("Playing", total=options.episodes)
        while not match.is_over:
            match.step()
            progress.update(games, completed=match.finished_games)

    scores = match.scores
    if options.json:
        result = {
            "env": settings.env,
            "protocol": settings.protocol,
            "epsilon": settings.eval.epsilon,
        }
        print(json.dumps(result | {"mean": fmean(scores), "std": pstdev(scores), "scores": scores}))
    else:
        console.print(
            f"{settings.env} ({settings.protocol}): mean {fmean(scores):,.1f}, "
            f"standard deviation {pstdev(scores):,.1f}, over {len(scores)} games"
        )
        console.print("scores:", *(f"{score:.15g}" for score in scores))
    return 0
