"""`qfleet eval`, `video` and `export`: the commands that play a trained policy."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING

from rich.progress import Progress

from qfleet.core import user_code
from qfleet.core.config import to_settings, to_values
from qfleet.core.exports import Export
from qfleet.core.run_folder import RunFolder
from qfleet.envs.names import resolve
from qfleet.envs.registry import find_spaces, is_atari

from .display import console, score_text

if TYPE_CHECKING:
    from qfleet.actors.evaluation import Evaluation
    from qfleet.agent.policy import Policy


def evaluate(options: argparse.Namespace) -> int:
    policy = _load_policy(options, options.env)
    settings, evaluation = policy.settings, _play(policy, options, is_quiet=options.json)
    protocol, scores = settings.protocol if is_atari(settings.env) else None, evaluation.scores
    if options.json:
        rules = {"env": settings.env, "protocol": protocol, "epsilon": settings.eval.epsilon}
        origin = {"step": policy.steps, "is_trained": policy.is_trained}
        result = {"mean": fmean(scores), "std": pstdev(scores), "scores": scores}
        endings = {"truncated": evaluation.truncated, "failed": evaluation.failed}
        print(json.dumps({**rules, **origin, **result, **endings}))
    else:
        title = f"{settings.env} ({protocol})" if protocol else settings.env
        console.print(f"{title}: {_summary(evaluation)}")
        console.print("scores:", *(f"{score:.10g}" for score in evaluation.scores))
        console.print(_origin(policy, evaluation.truncated, len(evaluation.scores)))
    return 0


def video(options: argparse.Namespace) -> int:
    policy = _load_policy(options)
    from qfleet.experiments.video import record_video

    out = options.out or Path(f"{options.run.resolve().name}.mp4")
    steps, is_truncated = record_video(policy, options.run, out, options.seed, options.steps)
    console.print(f"Recorded {steps:,} steps of {policy.settings.env} in {out}")
    console.print(_origin(policy, int(is_truncated), games=1))
    return 0


def export(options: argparse.Namespace) -> int:
    (files := Export(options.out)).check_replaceable()
    policy = _load_policy(options)
    from qfleet.experiments.export import write_export

    write_export(files, policy, evaluation := _play(policy, options), options.onnx)
    written = f"{files.weights}{f', {files.onnx}' * options.onnx} and {files.description}"
    console.print(f"Wrote {written}")
    console.print(f"{policy.settings.env}: {_summary(evaluation)}")
    console.print(_origin(policy, evaluation.truncated, len(evaluation.scores)))
    return 0


def _load_policy(options: argparse.Namespace, other_env: str | None = None) -> "Policy":
    if not Export(options.run).exists():
        RunFolder(options.run).read_settings()  # A wrong path is refused before the slow imports.
    import torch

    from qfleet.agent.policy import load_policy

    torch.set_num_threads(1)
    policy = load_policy(options.run, options.best, step=options.step)
    user_code.trust([other_env] if other_env else [])
    name, implied = resolve(other_env or policy.settings.env)
    # Another environment has other keyword arguments, but Atari's games share theirs.
    keeps_options = name == policy.settings.env or is_atari(name)
    saved = policy.settings if keeps_options else replace(policy.settings, env_options={})
    place = {"env": name, "protocol": implied or saved.protocol}
    policy.settings = to_settings(to_values(saved) | place | options.env_options)
    policy.check_spaces(find_spaces(policy.settings))
    return policy


def _play(policy: "Policy", options: argparse.Namespace, is_quiet: bool = False) -> "Evaluation":
    from qfleet.actors.evaluation import Evaluation

    is_watched = console.is_interactive and not is_quiet
    with Progress(console=console, transient=True, disable=not is_watched) as progress:
        games = progress.add_task("Playing", total=options.episodes)
        evaluation = Evaluation(policy, options.episodes, options.seed)
        return evaluation.play(lambda finished: progress.update(games, completed=finished))


def _origin(policy: "Policy", truncated: int, games: int) -> str:
    untrained = "" if policy.is_trained else ", which was never trained: its weights are the first"
    return (
        f"This is the policy of step {policy.steps:,}{untrained}. "
        f"The time limit cut {truncated} of {games} game{'s' * (games > 1)}."
    )


def _summary(evaluation: "Evaluation") -> str:
    scores = evaluation.scores
    mean, deviation = score_text(fmean(scores)), score_text(pstdev(scores))
    return f"mean {mean}, standard deviation {deviation}, over {len(scores)} games"
