"""Settings as users write them: dotted keys, from TOML files and flags."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

import tomli_w
from pydantic import Field, TypeAdapter, ValidationError

from .errors import QfleetError, did_you_mean
from .settings import EXPLORATION_RULES, OPTION, Settings, all_fields, changed
from .user_code import CODE_SETTINGS

type Values = dict[str, Any]

_FIELDS = dict(all_fields())
FIXED_FOR_A_RUN = [key for key, field in _FIELDS.items() if field.metadata.get("is_fixed")]
# In a sweep's file, each table under this one is a named set of settings.
VARIANTS = "variants."
_LARGEST_FILE_BYTES = 100_000
_LEAST_BYTES_PER_STEP = 50
_LARGEST_COUNT = 10**15
_MOST_HIDDEN_LAYERS, _MOST_UNITS = 16, 8192
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def read_toml(path: Path) -> Values:
    with path.open("rb") as file:
        content = file.read(_LARGEST_FILE_BYTES + 1)
    if len(content) > _LARGEST_FILE_BYTES:
        raise QfleetError(f"{path} is over {_LARGEST_FILE_BYTES:,} bytes: not a settings file")
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise QfleetError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise QfleetError(f"{path} is not valid TOML: {error}") from None
    values: Values = {}
    for key, value in flatten(table):
        if key in values:
            raise QfleetError(f"{path} sets {key} twice")
        values[key] = value
    return values


def to_toml(settings: Settings) -> str:
    table = TypeAdapter(Settings).dump_python(settings, exclude={"minutes"}, exclude_none=True)
    return tomli_w.dumps(table)


def to_values(settings: Settings) -> Values:
    return dict(flatten(asdict(settings)))


def to_settings(values: Values) -> Settings:
    settings = changed(Settings(), {key: _parse(key, value) for key, value in values.items()})
    replay = settings.replay
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", settings.device):
        raise QfleetError(f"device = {settings.device!r}: should be auto, cpu, cuda or cuda:N")
    if replay.min_steps > replay.capacity:
        raise QfleetError(
            f"replay.min-steps ({replay.min_steps:,}) is larger than "
            f"replay.capacity ({replay.capacity:,}), so the warm-up would never end"
        )
    if replay.max_bytes and replay.max_bytes < replay.min_steps * _LEAST_BYTES_PER_STEP:
        raise QfleetError("replay.max-bytes is too small to hold the warm-up of replay.min-steps")
    if replay.segment_steps < settings.n_steps:
        raise QfleetError(f"replay.segment-steps should be at least n-steps ({settings.n_steps})")
    if replay.capacity < (longest := replay.segment_steps + settings.longest_n_steps):
        raise QfleetError(f"replay.capacity should hold at least one segment ({longest} steps)")
    _check_method(settings)
    return settings


def unknown_setting(key: str) -> str:
    known = [*_FIELDS, f"{OPTION}KEY"]
    same_name = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
    hint = did_you_mean(key, same_name, cutoff=0) or did_you_mean(key, known)
    return f"unknown setting {key!r}{hint}"


def fixed_values(settings: Settings) -> Values:
    values = to_values(settings).items()
    return {key: value for key, value in values if key in FIXED_FOR_A_RUN or key.startswith(OPTION)}


def check_resumable(before: Values, wanted: Settings) -> None:
    after = to_values(wanted)
    for key in [*before, *(key for key in after if key.startswith(OPTION))]:
        if before.get(key) != after.get(key):
            raise QfleetError(
                f"{key} cannot change from {before.get(key)} to {after.get(key)} within a run; "
                "keep it as it was, or choose another --run"
            )


def _check_method(settings: Settings) -> None:
    network, policy, bonus = settings.network, settings.policy, settings.bonus
    if settings.gamma == 1 and settings.horizon.first_gamma is not None:
        raise QfleetError("horizon.first-gamma needs a gamma below 1")
    if network.min_value >= network.max_value:
        raise QfleetError("network.min-value should be below network.max-value")
    if len(heads := [it for it in ("atoms", "bins", "quantiles") if getattr(network, it) > 1]) > 1:
        raise QfleetError(f"network.{heads[0]} and network.{heads[1]} exclude each other")
    if network.is_linear and heads not in ([], ["atoms"]):
        raise QfleetError(f"network.{heads[0]} needs a hidden layer, which {network.torso} lacks")
    if network.module and network.quantiles > 1:
        raise QfleetError("network.quantiles is for a torso, and not for network.module")
    if settings.learner.loss == "munchausen" and network.atoms > 1:
        raise QfleetError("learner.loss = 'munchausen' is not for network.atoms")
    if network.is_linear and (network.dueling or network.noisy):
        raise QfleetError(
            f"network.dueling and network.noisy need a hidden layer, which {network.torso} lacks"
        )
    if network.hidden_units and (network.is_linear or network.module):
        raise QfleetError("network.hidden-units is for a torso that has hidden layers")
    if network.module and network.noisy:
        raise QfleetError("network.noisy is for a torso, and not for network.module")
    if settings.bonus.k and (not network.is_table or network.support_size > 1):
        raise QfleetError("bonus.k needs a table of plain values: choose the tabular preset")
    for key, name in ("model", bonus.model), ("reward", bonus.reward):
        if name and ":" in name and not bonus.beta:
            raise QfleetError(f"bonus.{key} needs a bonus: set bonus.beta above 0, such as to 0.05")
    if bonus.model and bonus.reward != "counts":
        raise QfleetError(f"bonus.model is for counts, and not for the reward {bonus.reward}")
    for rule in set(bonus.left_out) - set(rules := EXPLORATION_RULES):
        raise QfleetError(f"bonus.without: {rule!r} is none of the rules {', '.join(rules)}")
    if settings.learner.decay_visits and not network.is_table:
        raise QfleetError(
            "learner.decay-visits needs a table: set it to 0, or choose another preset"
        )
    if settings.features and network.is_table:
        raise QfleetError(
            "a table takes no features: choose the linear preset, with --policy for TD(0)"
        )
    if policy is not None and policy not in ("best", "random") and ":" not in policy:
        raise QfleetError(f"policy = {policy!r}: should be best, random or module:function")


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        is_variant = prefix == VARIANTS
        key = prefix + (name if is_variant else name.replace("_", "-"))
        if isinstance(value, Mapping) and not (is_variant or key.startswith(OPTION)):
            yield from flatten(value, f"{key}.")
        else:
            yield key, value


def is_count(key: str, otherwise: bool = False) -> bool:
    field = _FIELDS.get(key)
    return int in (get_args(field.type) or (field.type,)) if field else otherwise


def _parse(key: str, written: object) -> object:
    if key.startswith(OPTION):
        return _parse_option(key, written)
    field = _FIELDS.get(key)
    if field is None:
        raise QfleetError(unknown_setting(key))
    kinds = get_args(field.type) or (field.type,)
    try:
        if isinstance(written, bool) and bool not in kinds:
            raise ValueError("should not be true or false")
        value = parse_count(written) if is_count(key) and written is not None else written
        if key == "bonus.without" and isinstance(value, str):
            value = ",".join(sorted(set(value.replace(",", " ").split()))) or None
        if key == "network.hidden-units" and value is not None:
            value = _parse_sizes(value)
        choices, is_part = field.metadata.get("choices"), key in CODE_SETTINGS
        if choices and str(value) not in choices and not (is_part and ":" in str(value)):
            raise ValueError(f"should be {', '.join(choices)}{is_part * ' or module:name'}")
        return _validator(key).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ")
    except ValueError as error:
        reason = str(error)
    raise QfleetError(f"{key} = {written!r}: {reason}")


@cache
def _validator(key: str) -> TypeAdapter[Any]:
    checked: Any = Annotated[_FIELDS[key].type, Field(**_FIELDS[key].metadata["limits"])]
    return TypeAdapter(checked, config={"allow_inf_nan": False})


def _parse_option(key: str, written: object) -> object:
    """It is stored as TOML and as JSON, so it has to be something that both can hold."""
    if not key.removeprefix(OPTION).replace("-", "_").isidentifier():
        raise QfleetError(f"{key} should end in the name of a keyword argument")
    with suppress(TypeError, ValueError):
        value = json.loads(json.dumps(written, allow_nan=False))
        if tomli_w.dumps({key: value}) and value == written:
            return value
    raise QfleetError(
        f"{key} = {written!r}: should be text, a finite number, true or false, a [list], or a "
        "table with text for keys, as TOML can store"
    )


def _parse_sizes(written: object) -> str:
    sizes = list(map(parse_count, re.findall(r"[^\s,()\[\]]+", str(written))))
    if not (0 < len(sizes) <= _MOST_HIDDEN_LAYERS and 0 < min(sizes) <= max(sizes) <= _MOST_UNITS):
        raise ValueError(f"should be 1 to {_MOST_HIDDEN_LAYERS} sizes from 1 to {_MOST_UNITS:,}")
    return ",".join(map(str, sizes))


def parse_count(written: object) -> int:
    text = str(written).strip().lower().replace("_", "")
    if match := re.fullmatch(r"([+-]?\d{1,20}(?:\.\d*)?(?:e[+-]?\d{1,2})?)([kmg]?)", text):
        number = Decimal(match[1]) * _SUFFIXES[match[2]]
        if number > _LARGEST_COUNT:
            raise ValueError(f"should be at most {_LARGEST_COUNT:.0e}")
        if number == int(number):
            return int(number)
    raise ValueError("should be a whole number, such as 50000, 50_000, 5e4 or 50k")
