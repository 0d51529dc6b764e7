"""A variant is a recipe: the runs that differ only in game, seed and how they were looked after."""

import json
from collections.abc import Sequence
from pathlib import Path

from qfleet.core import Settings
from qfleet.core.config import Values, to_values
from qfleet.core.history import Change, settings_at
from qfleet.core.presets import PRESETS
from qfleet.core.run_folder import shared_name
from qfleet.core.settings import OPTION

_NOT_OF_THE_RECIPE = (
    *("env", "protocol", "seed", "steps", "minutes", "tensorboard", "checkpoint-minutes"),
    *(
        "eval.every-steps",
        "eval.episodes",
        "eval.epsilon",
        "callback",
        "keep-every-steps",
        "variant",
    ),
)


def defining_values(settings: Settings) -> Values:
    """An option of the environment may be a list or a table, so each is given as its JSON."""
    values = {key: it for key, it in to_values(settings).items() if key not in _NOT_OF_THE_RECIPE}
    for key in sorted(key for key in values if key.startswith(OPTION)):
        values[key] = json.dumps(values.pop(key), sort_keys=True, ensure_ascii=False)
    init = settings.init and shared_name(Path(settings.init).expanduser())
    return values | {"device": settings.device.partition(":")[0], "init": init}


def variant_names(histories: Sequence[list[Change]]) -> list[str]:
    """A name for each, from the settings in which they differ. Equal recipes get equal names."""
    firsts, names = [settings_at(history, 0) for history in histories], dict[int, str]()
    for label in {settings.variant for settings in firsts}:
        places = [place for place, settings in enumerate(firsts) if settings.variant == label]
        recipes = [defining_values(firsts[it]) | {"env": firsts[it].env} for it in places]
        names |= dict(zip(places, _names(recipes, label), strict=True))
    return [names[place] + _later(history) for place, history in enumerate(histories)]


def _later(history: list[Change]) -> str:
    """So that no step is credited to a setting that came after it."""
    if len(history) == 1:
        return ""
    text, before = "", defining_values(settings_at(history, 0))
    for step in sorted({change.step for change in history}):
        after = defining_values(settings_at(history, step))
        if keys := [key for key in after if after[key] != before[key]]:
            text += f", then {_describe(after, keys)} from step {step:,}"
        before = after
    return text


def _names(recipes: list[Values], label: str | None) -> list[str]:
    # Each kind of task has a preset of its own, and each task its options. Those make no variant.
    keys = dict.fromkeys(key for recipe in recipes for key in recipe if key != "env")
    differing = [
        key
        for key in keys
        if _varies(recipes, key, within="env")
        or (not (label or key.startswith(OPTION)) and _varies(recipes, key, within="preset"))
    ]
    if label:
        return [", ".join(filter(None, [label, _describe(it, differing)])) for it in recipes]
    if "preset" not in differing:
        presets = ", ".join(sorted({recipe["preset"] for recipe in recipes}))
        return [_describe(recipe, differing) or presets for recipe in recipes]
    defaults, names = to_values(Settings()), []
    for recipe in recipes:
        own = defaults | PRESETS[recipe["preset"]] | {"preset": recipe["preset"]}
        changes = _describe(recipe, [key for key in differing if recipe.get(key) != own.get(key)])
        names.append(", ".join(filter(None, [recipe["preset"], changes])))
    return names


def _varies(recipes: list[Values], key: str, within: str) -> bool:
    return len({(it[within], it.get(key)) for it in recipes}) > len({it[within] for it in recipes})


def _describe(recipe: Values, keys: list[str]) -> str:
    return ", ".join(f"{key} = {_shown(recipe.get(key))}" for key in keys)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else str(value)
