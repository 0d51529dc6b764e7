"""Draws the training curves of run folders, with a panel for each game and protocol."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from qfleet.agent.run_folder import RunFolder

WINDOW_GAMES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=lambda path: RunFolder(Path(path)))
    parser.add_argument("--out", type=Path, default=Path("curves.png"))
    options = parser.parse_args()

    panels = defaultdict(list)
    for folder in options.runs:
        settings = folder.read_settings()
        panels[f"{settings.env}, {settings.protocol}"].append((settings.seed, folder))
    figure = Figure(figsize=(3.2 * len(panels), 3), layout="constrained")
    for column, (title, runs) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), column, title=title, xlabel="thousand steps")
        for seed, folder in runs:
            games = np.genfromtxt(folder.episodes, delimiter=",", names=True)
            games = games[games["novelty_weight"] == 0]
            scores = games["score"]
            means = [scores[: end + 1][-WINDOW_GAMES:].mean() for end in range(len(scores))]
            axes.plot(games["step"] / 1000, means, label=f"seed {seed}")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.supylabel(f"mean of last {WINDOW_GAMES} games", fontsize="medium")
    figure.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main()
