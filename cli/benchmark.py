"""`qfleet benchmark`"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from qfleet.core import machine
from qfleet.deploy.launch import Connections
from qfleet.deploy.plan.planner import plan_launch

from .arguments import given_settings
from .display import console, pairs_table

if TYPE_CHECKING:
    from qfleet.experiments.benchmark import Results


def benchmark(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        launch = plan_launch({"env": "pong"} | given_settings(options), Path(folder), Connections())
        from qfleet.experiments.benchmark import run_benchmark

        results = run_benchmark(launch, lambda stage: print(f"{stage}...", file=sys.stderr))
    if options.json:
        print(results.model_dump_json(indent=2))
    else:
        console.print(pairs_table(_rows(results)))
    return int(not results.checks_passed)


def _rows(results: "Results") -> dict[str, str]:
    verdict = "passed" if results.checks_passed else "FAILED, so do not trust a run here"
    limit = (
        "ingest"
        if results.run_steps_per_second == results.ingest_steps_per_second
        else "the learner"
    )
    actors, cores = results.actors_advised, machine.cores()
    advice = f"--actors {actors} keeps {limit} busy, "
    advice += f"at up to {results.run_steps_per_second:,.0f} steps a second."
    if actors >= cores:
        advice += f" Each needs a core and this machine has {cores}, so add others with --listen."
    return {
        "run": f"{results.env}, with the {results.preset} preset, on {results.hardware}",
        "check": f"{verdict}: the update ({results.update}) differs from a plain one by at most "
        f"{results.td_error_gap:.2%} in its errors and {results.weight_step_gap:.2%} in its steps",
        "an actor": f"{results.actor_steps_per_second:,.0f} steps a second",
        "ingest": f"{results.ingest_steps_per_second:,.0f} steps a second, "
        f"of {results.redis_bytes_per_step:,.0f} bytes each",
        "the learner": f"{results.learner_samples_per_second:,.0f} samples a second, "
        f"of which a step takes {results.replay_ratio:g}",
        "advice": advice,
    }
