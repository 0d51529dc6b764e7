"""Reads a policy out of a run or an export. No network is built, so no code is imported."""

from pathlib import Path
from typing import NamedTuple

from qfleet.core.checkpoints import Checkpoint, Policies, load_best, load_checkpoint
from qfleet.core.config import to_settings
from qfleet.core.errors import QfleetError
from qfleet.core.exports import Export
from qfleet.core.run_folder import RunFolder
from qfleet.core.settings import Settings
from qfleet.core.spaces import Array, Spaces

_MOST_STEPS_LISTED = 12


class SavedPolicy(NamedTuple):
    settings: Settings
    spaces: Spaces
    arrays: dict[str, Array]
    steps: int
    is_trained: bool


def read_policy(path: Path, best: bool = False, step: int | None = None) -> SavedPolicy:
    folder, export = RunFolder(path), Export(path)
    if export.exists() and not folder.config.exists():
        if best or step is not None:
            raise QfleetError(f"{path} is an export, with one policy; only a run has a choice")
        told, arrays = export.read()
        settings = to_settings(told.settings)
        return SavedPolicy(settings, told.spaces, arrays, told.steps, told.is_trained)
    settings = folder.read_settings()
    checkpoint = load_best(folder) if best else None
    if best and not (checkpoint or settings.eval.every_steps):
        raise QfleetError(f"{path} has no evaluation, as its eval.every-steps is 0")
    # Until a trained policy has been evaluated, the latest is the best that is known.
    if not (checkpoint := checkpoint or load_checkpoint(folder, groups=["policy"])):
        raise QfleetError(f"{path} has no checkpoint yet")
    if step is not None:
        checkpoint = _of_step(folder, step, settings.replay.segment_steps, checkpoint)
    description, arrays = checkpoint.description, checkpoint.groups["policy"]
    is_trained = description.get("updates") != 0 or bool(settings.init)
    spaces = Spaces.from_description(description)
    return SavedPolicy(settings, spaces, arrays, _steps(checkpoint), is_trained)


def _of_step(folder: RunFolder, step: int, segment_steps: int, latest: Checkpoint) -> Checkpoint:
    """Steps arrive a segment at a time, so a policy is kept up to one segment late."""
    kept = Policies(folder, folder.kept_policies)
    known = sorted({*kept.steps(), _steps(latest)})
    if found := [steps for steps in known if 0 <= steps - step < segment_steps]:
        return latest if found[0] == _steps(latest) else kept.read(found[0])
    nearest = sorted(sorted(known, key=lambda steps: abs(steps - step))[:_MOST_STEPS_LISTED])
    raise QfleetError(
        f"{folder.path} has no policy of step {step:,}; the nearest that it has are "
        f"{', '.join(map(str, nearest))}, and --keep-every-steps keeps more"
    )


def _steps(checkpoint: Checkpoint) -> int:
    return int(checkpoint.description.get("ingest", checkpoint.description)["steps"])
