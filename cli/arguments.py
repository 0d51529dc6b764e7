"""Settings as flags."""

import argparse
import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import Field
from typing import Any, Literal, NoReturn, get_args, get_origin

from qfleet.core import QfleetError, user_code
from qfleet.core.presets import PRESETS
from qfleet.core.settings import OPTION, all_fields

_COMMON_SETTINGS = (
    *("steps", "minutes", "seed", "actors", "preset", "protocol", "device", "bonus.beta"),
    *("init", "sync", "tensorboard"),
)
_TAKE_ENV_OPTIONS = "train", "benchmark", "eval", "video", "solve"


class Parser(argparse.ArgumentParser):
    """Takes `_` for `-` in flags, and fails with one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_args(self, args: Sequence[str]) -> argparse.Namespace:  # type: ignore[override]
        words = [re.sub(r"^--[^=]*", lambda flag: flag[0].replace("_", "-"), word) for word in args]
        env_options = _take_env_options(words) if words[0] in _TAKE_ENV_OPTIONS else {}
        options, unknown = self.parse_known_args(words)
        options.env_options = env_options
        flags = [word for word in unknown if word.startswith("--")]
        if flags and args[0] in ("train", "benchmark"):
            from qfleet.core.config import unknown_setting

            self.error(unknown_setting(flags[0].removeprefix("--").partition("=")[0]))
        if unknown:
            self.error(f"unexpected {' '.join(unknown)}; see `qfleet {args[0]} --help`")
        return options

    def error(self, message: str) -> NoReturn:
        raise QfleetError(message)


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"qfleet {version('qfleet')}")
        parser.exit()


def add_setting_flags(parser: argparse.ArgumentParser, common_group: Any) -> None:
    fields, groups = dict(all_fields()), {"common": common_group}
    del fields["env"]
    for key, field in ({key: fields[key] for key in _COMMON_SETTINGS} | fields).items():
        section = "common" if key in _COMMON_SETTINGS else key.rpartition(".")[0] or "other run"
        if section not in groups:
            groups[section] = parser.add_argument_group(f"{section} settings")
        kind: dict[str, Any] = {"metavar": _metavar(field)}
        if field.type is bool:
            kind = {"action": argparse.BooleanOptionalAction}
        value = PRESETS["quick"].get(key, field.default)
        default = "" if value is None or key == "preset" else f" [quick: {value}]"
        groups[section].add_argument(
            f"--{key}", dest=key, help=f"{field.metadata['description']}{default}", **kind
        )


def add_trust_flag(parser: Any) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        type=lambda name: user_code.trust([name]),
        metavar="MODULE:FUNCTION",
        help="allow importing this code, which the run's saved settings name",
    )


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The flags, and under them the file that --config names."""
    from qfleet.core.run_folder import with_config_file

    flags = {key: value for key, _ in all_fields() if (value := getattr(options, key)) is not None}
    flags |= options.env_options
    return with_config_file(flags, options.config) if options.config else flags


def whole_number(least: int, most: int) -> Any:
    def parse(text: str) -> int:
        from qfleet.core.config import parse_count

        with suppress(ValueError):
            if least <= (number := parse_count(text)) <= most:
                return number
        raise argparse.ArgumentTypeError(f"should be a whole number from {least} to {most:,}")

    return parse


def _take_env_options(words: list[str]) -> dict[str, object]:
    """Any name may follow the prefix, which is more than argparse can be told."""
    taken = {}
    while place := next((i for i, it in enumerate(words) if it.startswith(f"--{OPTION}")), 0):
        key, equals, text = words.pop(place).removeprefix("--").partition("=")
        if not equals and (place == len(words) or words[place].startswith("--")):
            raise QfleetError(f"--{key} needs a value")
        taken[key] = _typed(text if equals else words.pop(place))
    return taken


def _typed(text: str) -> object:
    """As JSON or Python would read it, so that neither false nor False is taken for text."""
    for read in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text


def _metavar(field: Field[Any]) -> str:
    listed = get_args(field.type) if get_origin(field.type) is Literal else ()
    if choices := listed or field.metadata["choices"]:
        return "|".join(choices)
    return "NAME" if field.type in (str, str | None) else "N"
