"""Draws the training curves of run folders, with a panel for each game and protocol."""

import argparse
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from qfleet.experiments import Run

WINDOW_GAMES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Run)
    parser.add_argument("--out", type=Path, default=Path("curves.png"))
    options = parser.parse_args()

    panels = defaultdict(list)
    for run in options.runs:
        panels[f"{run.settings.env}, {run.settings.protocol}"].append(run)
    figure = Figure(figsize=(3.2 * len(panels), 3), layout="constrained")
    for column, (title, runs) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), column, title=title, xlabel="thousand steps")
        for run in runs:
            games = run.episodes()
            scores = games["score"]
            means = [scores[: end + 1][-WINDOW_GAMES:].mean() for end in range(len(scores))]
            axes.plot(games["step"] / 1000, means, label=f"seed {run.settings.seed}")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.supylabel(f"mean of last {WINDOW_GAMES} games", fontsize="medium")
    figure.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main()
