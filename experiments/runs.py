"""A run's results, read from its folder. The run may still be live."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.checkpoints import saved_spaces
from qfleet.core.episode_table import EVALUATION, read_episodes
from qfleet.core.history import Change, read_history
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import Status, saved_status
from qfleet.deploy.live_runs import find_live_run
from qfleet.replay.episodes import Episode, episodes_of
from qfleet.replay.log import SegmentLog


class Run:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._folder = RunFolder(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def settings(self) -> Settings:
        return self._folder.read_settings()

    def settings_history(self) -> list[Change]:
        return read_history(self._folder)

    def status(self) -> Status:
        live = find_live_run(self._folder)
        return live.status() if live else saved_status(self._folder)

    def episodes(self, explorers: bool = False) -> Array:
        """The rows of `episodes.csv`: the games played for score alone, or else the explorers'."""
        rows = read_episodes(self._folder.episodes).rows
        chosen: Array = rows[(rows["novelty_weight"] > 0) == explorers]
        return chosen

    @cached_property
    def spaces(self) -> Spaces:
        return saved_spaces(self._folder)

    def evaluations(self) -> Array:
        """The rows of `evaluations.csv`."""
        return read_episodes(self._folder.evaluations, EVALUATION).rows

    def transitions(self) -> Iterator[Episode]:
        """The replay, an episode at a time."""
        if self._folder.replay.exists():
            yield from episodes_of(SegmentLog(self._folder.replay).records(), self.spaces)

    def evaluate(self, episodes: int = 10, seed: int = 0, trust: Iterable[str] = ()) -> list[float]:
        """The scores of new games, played with the latest checkpoint."""
        from qfleet.actors.evaluation import Evaluation
        from qfleet.agent.policy import load_policy

        return Evaluation(load_policy(self.path, trust=trust), episodes, seed).play().scores


def find_runs(*folders: str | os.PathLike[str]) -> list[Run]:
    """The runs that these folders are or hold, at any depth, each once."""
    found: dict[Path, Run] = {}
    for folder in map(Path, folders):
        if not (paths := list(_run_paths(folder))):
            raise QfleetError(f"there is no run in {folder}")
        found |= {path.resolve(): Run(path) for path in paths}
    return list(found.values())


def _run_paths(top: Path) -> Iterator[Path]:
    seen = set()
    for place, inner, _ in os.walk(top, followlinks=True):
        folder = RunFolder(Path(place))
        if folder.path.resolve() in seen:  # Links can lead in a circle.
            inner.clear()
        elif folder.config.is_file() and (folder.status.exists() or folder.episodes.exists()):
            inner.clear()
            yield folder.path
        seen.add(folder.path.resolve())
        inner.sort()
