"""Settings as users write them: dotted keys, from TOML files and flags."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer
import tomli_w
from pydantic import ValidationError

from .errors import QfleetError, did_you_mean
from .settings import Settings, all_fields

Values: TypeAlias = dict[str, Any]

# The stored network, optimiser, replay or counts would mean something else if these changed.
FIXED_FOR_A_RUN = (
    "env",
    "preset",
    "protocol",
    "seed",
    "gamma",
    "n-steps",
    "network.torso",
    "network.dueling",
    "network.normalize",
    "learner.optimizer",
    "replay.segment-steps",
    "bonus.beta",
    "bonus.head",
)
_LARGEST_FILE_BYTES = 100_000


def read_toml(path: Path) -> Values:
    with path.open("rb") as file:
        content = file.read(_LARGEST_FILE_BYTES + 1)
    if len(content) > _LARGEST_FILE_BYTES:
        raise QfleetError(f"{path} is over {_LARGEST_FILE_BYTES:,} bytes: not a settings file")
    text = charset_normalizer.from_bytes(
        content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None:
        raise QfleetError(f"{path} is not a text file")
    try:
        table = tomllib.loads(str(text))
    except tomllib.TOMLDecodeError as error:
        raise QfleetError(f"{path} is not valid TOML: {error}") from None
    values: Values = {}
    for key, value in _flatten(table):
        if key in values:
            raise QfleetError(f"{path} sets {key} twice")
        values[key] = value
    return values


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps(settings.model_dump(exclude={"minutes"}, exclude_none=True))


def to_values(settings: Settings) -> Values:
    return dict(_flatten(settings.model_dump()))


def to_settings(values: Values) -> Settings:
    known = dict(all_fields())
    nested: Values = {}
    for key, value in values.items():
        if key not in known:
            raise QfleetError(unknown_setting(key))
        section, _, name = key.replace("-", "_").rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])).replace("_", "-")
        message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if first["type"] == "string_pattern_mismatch":
            message = str(known[key].description)
        where = f"{key} = {values[key]!r}: " if key in values else f"{key}: " if key else ""
        raise QfleetError(where + message) from None


def unknown_setting(key: str) -> str:
    known = list(dict(all_fields()))
    same_name = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
    hint = did_you_mean(key, same_name, cutoff=0) or did_you_mean(key, known)
    return f"unknown setting {key!r}{hint}"


def check_resumable(saved: Settings, wanted: Settings) -> None:
    before, after = to_values(saved), to_values(wanted)
    for key in FIXED_FOR_A_RUN:
        if before[key] != after[key]:
            raise QfleetError(
                f"{key} cannot change from {before[key]} to {after[key]} when a run resumes; "
                "leave it out, or choose another --run"
            )


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + name.replace("_", "-")
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value
