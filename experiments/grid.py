"""From a sweep's file to its cells, all checked before any starts."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from qfleet.core import QfleetError, Settings
from qfleet.core.config import to_values
from qfleet.core.run_folder import RunFolder, with_config_file
from qfleet.deploy.launch import Connections, Launch
from qfleet.deploy.plan.planner import plan_from, plan_launch
from qfleet.deploy.plan.recipe import settle
from qfleet.envs.names import resolve

from .choices import cells_of
from .variants import defining_values

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Cell:
    launch: Launch
    obstacle: str = ""
    """Why its folder cannot be resumed."""

    @property
    def seconds(self) -> float:
        """The training time that it gets in all."""
        return self.launch.total_seconds or math.inf

    @property
    def name(self) -> str:
        return self.launch.folder.path.name


def plan_cells(file: Path, out: Path, connections: Connections) -> list[Cell]:
    written = with_config_file({}, file)
    try:
        combinations = cells_of(written)
    except QfleetError as error:
        raise QfleetError(f"{file}: {error}") from None
    folders = _existing_runs(out)
    cells: dict[Path, Cell] = {}
    for values, chosen in combinations:
        try:
            wanted = settle({"tensorboard": False} | values, saved=None)
            implied = ["protocol"] if "env" in chosen and resolve(str(chosen["env"]))[1] else []
            path = folders.setdefault(_identity(wanted), out / _name(wanted, [*chosen, *implied]))
            if path in cells:
                raise QfleetError(f"it is the same run as {path.name}")
            _check_folder(RunFolder(path), wanted)
            cells[path] = _plan_cell(wanted, path, connections)
        except QfleetError as error:
            cell = ", ".join(f"{key} = {value!r}" for key, value in chosen.items())
            raise QfleetError(f"{file}, where {cell}: {error}") from None
    return list(cells.values())


def _plan_cell(wanted: Settings, path: Path, connections: Connections) -> Cell:
    # A run's minutes bound one invocation, and a cell's are for all of them together.
    values, obstacle = to_values(replace(wanted, minutes=None)), ""
    try:
        launch = plan_launch(values, path, connections)
    except QfleetError as error:  # If a new folder would do, the grid is not at fault.
        launch, obstacle = plan_from(values, None, path, connections), str(error)
    if wanted.sync:  # Side by side, such runs get more done on a core each.
        launch = replace(launch, learner_threads=wanted.learner.threads or 1)
    return Cell(replace(launch, total_seconds=wanted.minutes and 60 * wanted.minutes), obstacle)


def _identity(settings: Settings) -> tuple[object, ...]:
    return settings.env, settings.protocol, settings.seed, *defining_values(settings).items()


def _existing_runs(out: Path) -> dict[tuple[object, ...], Path]:
    """By their settings and not their names, so that a grid can gain an axis and keep its runs."""
    folders = [RunFolder(config.parent) for config in sorted(out.glob("*/config.toml"))]
    return {_identity(folder.read_settings()): folder.path for folder in folders}


def _name(settings: Settings, axes: list[str]) -> str:
    values = to_values(settings)
    keys = [*(key for key in dict.fromkeys(axes) if key not in ("env", "seed")), "seed"]
    name = "_".join([settings.env, *(f"{key}={values[key]}" for key in keys)])
    if len(name) > _LONGEST_NAME:
        raise QfleetError("it has too many axes to name a folder by")
    return re.sub(r"[^\w.=+-]", "-", name)


def _check_folder(folder: RunFolder, wanted: Settings) -> None:
    if folder.is_unused() or _identity(saved := folder.read_settings()) == _identity(wanted):
        return
    before, after = to_values(saved), to_values(wanted)
    keys = "env", "protocol", "seed", *defining_values(saved), *defining_values(wanted)
    key = next(key for key in keys if repr(before.get(key)) != repr(after.get(key)))
    raise QfleetError(
        f"{folder.path} was trained with {key} = {before.get(key)!r}, not {after.get(key)!r}; "
        "list both values, or choose another --out"
    )
