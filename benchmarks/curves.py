"""Draws the training curves of runs, with a panel for each game."""

import argparse
import math
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from qfleet.experiments import find_runs
from qfleet.experiments.published import atari100k_scores

WINDOW_GAMES, COLUMNS = 10, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="runs, or folders that hold runs")
    parser.add_argument("--out", type=Path, default=Path("curves.png"))
    options = parser.parse_args()

    panels = defaultdict(list)
    for run in find_runs(*options.folders):
        panels[run.settings.env, run.settings.protocol].append(run)
    rows = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(2 * COLUMNS, 1.6 * rows + 0.4), layout="constrained")
    for place, ((env, protocol), runs) in enumerate(sorted(panels.items()), start=1):
        axes = figure.add_subplot(
            rows, COLUMNS, place, title=env if protocol == "classic" else f"{env}, {protocol}"
        )
        for run in runs:
            games = run.episodes()
            scores = games["score"]
            means = [scores[: end + 1][-WINDOW_GAMES:].mean() for end in range(len(scores))]
            axes.plot(games["step"] / 1000, means)
        for score in atari100k_scores([env]).get("SPR", []) if protocol == "classic" else []:
            axes.axhline(score, color="grey", linestyle=":")
        axes.set_xlim(left=0)
    figure.supxlabel("thousand steps; dotted: SPR after 100,000", fontsize="medium")
    figure.supylabel(f"mean of last {WINDOW_GAMES} games", fontsize="medium")
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
