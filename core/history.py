"""The settings that a run has had, each from the step at which it began."""

from pydantic import BaseModel, TypeAdapter, ValidationError

from .config import Values, to_settings, to_values
from .errors import Damaged
from .run_folder import RunFolder, write_atomically
from .settings import Settings


class Change(BaseModel):
    step: int
    settings: Values
    """All of them at step 0, and later those that changed."""


_CHANGES = TypeAdapter(list[Change])


def read_history(folder: RunFolder) -> list[Change]:
    """A run that has never recorded any is taken to have always had those of `config.toml`."""
    if not folder.settings_history.exists():
        return [Change(step=0, settings=_lasting_values(folder.read_settings()))]
    try:
        history = _CHANGES.validate_json(folder.settings_history.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        raise Damaged(folder.settings_history, error.errors()[0]["msg"]) from None
    if not history:
        raise Damaged(folder.settings_history, "it is empty")
    return history


def settings_at(history: list[Change], step: int) -> Settings:
    changes = [change.settings for change in history if change.step <= step]
    return to_settings({key: value for values in changes for key, value in values.items()})


def record_settings(
    folder: RunFolder, settings: Settings, step: int
) -> dict[str, tuple[object, object]]:
    """Makes them the run's own from this step. Returns what changes, as it was and as it is."""
    if folder.is_unused():
        folder.write_settings(settings)
    history = [change for change in read_history(folder) if change.step <= step]
    before, after = _lasting_values(settings_at(history, step)), _lasting_values(settings)
    changed = {key: value for key, value in after.items() if value != before.get(key)}
    if changed:
        history.append(Change(step=step, settings=changed))
    write_atomically(folder.settings_history, _CHANGES.dump_json(history, indent=2))
    folder.write_settings(settings)
    return {key: (before.get(key), value) for key, value in changed.items()}


def _lasting_values(settings: Settings) -> Values:
    return {key: value for key, value in to_values(settings).items() if key != "minutes"}
