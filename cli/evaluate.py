"""`qfleet eval`"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev

from rich.progress import Progress

from ..agent import user_code
from ..agent.run_folder import RunFolder
from ..deploy.imports import importing_for_good
from .arguments import Commands, add_trust_flag, whole_number
from .display import console, score_text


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
    parser.add_argument("--env", metavar="ENV", help="play in this environment instead")
    add_trust_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(command=evaluate)


def evaluate(options: argparse.Namespace) -> int:
    settings = RunFolder(options.run).read_settings()
    with importing_for_good():
        import torch

    from ..actors.evaluation import Match
    from ..agent.policy import load_policy
    from ..envs.names import resolve
    from ..envs.registry import find_spaces, is_atari

    if options.env:
        user_code.trust([options.env])
        name, implied = resolve(options.env)
        settings = replace(settings, env=name, protocol=implied or settings.protocol)
    torch.set_num_threads(1)
    policy = load_policy(options.run, options.best)
    policy.check_spaces(find_spaces(settings))
    policy.settings = settings
    match = Match(policy, options.episodes, options.seed)
    is_watched = console.is_interactive and not options.json
    with Progress(console=console, transient=True, disable=not is_watched) as progress:
        games = progress.add_task("Playing", total=options.episodes)
        while not match.is_over:
            match.step()
            progress.update(games, completed=match.finished_games)

    scores, protocol = match.scores, settings.protocol if is_atari(settings.env) else None
    if options.json:
        result = {
            "env": settings.env,
            "protocol": protocol,
            "epsilon": settings.eval.epsilon,
        }
        print(json.dumps(result | {"mean": fmean(scores), "std": pstdev(scores), "scores": scores}))
    else:
        title = f"{settings.env} ({protocol})" if protocol else settings.env
        console.print(
            f"{title}: mean {score_text(fmean(scores))}, "
            f"standard deviation {score_text(pstdev(scores))}, over {len(scores)} games"
        )
        console.print("scores:", *(f"{score:.10g}" for score in scores))
    return 0
