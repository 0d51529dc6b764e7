"""`qfleet eval`, `video` and `export`: the commands that play a trained policy."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING

from rich.progress import Progress

from ..agent import user_code
from ..agent.exports import Export
from ..agent.run_folder import RunFolder
from ..deploy.imports import importing_for_good
from .display import console, score_text

if TYPE_CHECKING:
    from ..actors.match import Match
    from ..agent.policy import Policy


def evaluate(options: argparse.Namespace) -> int:
    policy = _load_policy(options, options.env)
    from ..envs.registry import is_atari

    settings, match = policy.settings, _play(policy, options, is_quiet=options.json)
    protocol = settings.protocol if is_atari(settings.env) else None
    if options.json:
        result: dict[str, object] = {
            "env": settings.env,
            "protocol": protocol,
            "epsilon": settings.eval.epsilon,
        }
        result |= {"step": policy.steps, "is_trained": policy.is_trained}
        result |= {"mean": fmean(match.scores), "std": pstdev(match.scores), "scores": match.scores}
        print(json.dumps(result | {"truncated": match.truncated, "failed": match.failed}))
    else:
        title = f"{settings.env} ({protocol})" if protocol else settings.env
        console.print(f"{title}: {_summary(match)}")
        console.print("scores:", *(f"{score:.10g}" for score in match.scores))
        console.print(_origin(policy, match.truncated, len(match.scores)))
    return 0


def video(options: argparse.Namespace) -> int:
    policy = _load_policy(options)
    from ..experiments.video import record_video

    out = options.out or Path(f"{options.run.resolve().name}.mp4")
    steps, is_truncated = record_video(policy, options.run, out, options.seed, options.steps)
    console.print(f"Recorded {steps:,} steps of {policy.settings.env} in {out}")
    console.print(_origin(policy, int(is_truncated), games=1))
    return 0


def export(options: argparse.Namespace) -> int:
    (files := Export(options.out)).check_replaceable()
    policy = _load_policy(options)
    from ..experiments.export import write_export

    write_export(files, policy, match := _play(policy, options))
    console.print(f"Wrote {files.weights} and {files.description}")
    console.print(f"{policy.settings.env}: {_summary(match)}")
    console.print(_origin(policy, match.truncated, len(match.scores)))
    return 0


def _load_policy(options: argparse.Namespace, other_env: str | None = None) -> "Policy":
    if not Export(options.run).exists():
        RunFolder(options.run).read_settings()  # A wrong path is refused before the slow imports.
    with importing_for_good():
        import torch

    from ..agent.policy import load_policy
    from ..envs.names import resolve
    from ..envs.registry import find_spaces

    torch.set_num_threads(1)
    policy = load_policy(options.run, options.best)
    user_code.trust([other_env] if other_env else [])
    name, implied = resolve(other_env or policy.settings.env)
    protocol = implied or policy.settings.protocol
    policy.settings = replace(policy.settings, env=name, protocol=protocol)
    policy.check_spaces(find_spaces(policy.settings))
    return policy


def _play(policy: "Policy", options: argparse.Namespace, is_quiet: bool = False) -> "Match":
    from ..actors.match import Match

    is_watched = console.is_interactive and not is_quiet
    with Progress(console=console, transient=True, disable=not is_watched) as progress:
        games = progress.add_task("Playing", total=options.episodes)
        match = Match(policy, options.episodes, options.seed)
        return match.play(lambda finished: progress.update(games, completed=finished))


def _origin(policy: "Policy", truncated: int, games: int) -> str:
    untrained = "" if policy.is_trained else ", which was never trained: its weights are the first"
    return (
        f"This is the policy of step {policy.steps:,}{untrained}. "
        f"The time limit cut {truncated} of {games} game{'s' * (games > 1)}."
    )


def _summary(match: "Match") -> str:
    scores = match.scores
    mean, deviation = score_text(fmean(scores)), score_text(pstdev(scores))
    return f"mean {mean}, standard deviation {deviation}, over {len(scores)} games"
