"""The figures of each run of the sweeps in this folder."""

import argparse
from statistics import fmean

import numpy as np
import torch

from qfleet.experiments import Run, find_runs

WINDOW_GAMES = 10
PONG_SCORE = 18


def steps_to_reach(run: Run, score: float) -> int | None:
    """As the mean of the last few training games that were played for score alone."""
    games = run.episodes()
    means = np.convolve(games["score"], np.ones(WINDOW_GAMES), "valid") / WINDOW_GAMES
    reached = games["step"][WINDOW_GAMES - 1 :][means >= score]
    return int(reached[0]) if len(reached) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    torch.set_num_threads(1)
    for run in find_runs(*parser.parse_args().folders):
        settings, status = run.settings, run.status()
        if settings.env == "pong":
            figure = f"{PONG_SCORE} at step {steps_to_reach(run, PONG_SCORE)}"
        else:
            figure = f"evaluation {fmean(run.evaluate(episodes=10)):g}"
        if status.places:
            best = max(
                run.episodes(explorers)["score"].max(initial=0) for explorers in (False, True)
            )
            figure += f", {status.places} places in {status.rooms} rooms, best game {best:g}"
        name = f"{settings.env}, beta {settings.bonus.beta}, seed {settings.seed}"
        print(f"{name}, {status.steps} steps: {figure}")


if __name__ == "__main__":
    main()
