"""Environments that are nearly right, each with the way out in one line."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium

from qfleet.core import QfleetError

_NEW_API = (
    "In Gymnasium, `reset(self, *, seed=None, options=None)` returns (observation, info), and "
    "`step` returns (observation, reward, terminated, truncated, info)"
)
_LARGEST_SOURCE_BYTES = 10**6


def refuse_other_type(name: str, made: object) -> None:
    if isinstance(made, gymnasium.Env):
        return
    kind = type(made)
    if any(it.__module__.partition(".")[0] == "gym" for it in kind.__mro__):
        raise QfleetError(
            f"{name} is of the old Gym API{_place(kind)}: derive it from gymnasium.Env. {_NEW_API}"
        )
    raise QfleetError(f"{name} should return a gymnasium.Env, not {kind.__name__}")


def refuse_old_api(name: str, env: gymnasium.Env[Any, Any]) -> None:
    """For an environment that has failed. The innermost layer that is at fault is named."""
    for layer in reversed(list(_layers(env))):
        old_method = None
        with suppress(Exception):
            old_method = _old_method(layer)
        if old_method:
            raise QfleetError(f"{name} has the old Gym API{_place(old_method)}. {_NEW_API}")


def refuse_running_statistics(name: str, env: gymnasium.Env[Any, Any]) -> None:
    for layer in _layers(env):
        has_statistics = any(type(it).__name__ == "RunningMeanStd" for it in vars(layer).values())
        if has_statistics and getattr(layer, "update_running_mean", True):
            raise QfleetError(
                f"{name} is wrapped in {type(layer).__name__}, whose running statistics would give "
                "each copy a scale of its own, also in evaluation. Remove it: qfleet scales "
                "observations and values itself, and saves that with the policy"
            )


def module_that_registers(env_id: str) -> str:
    """A hint, from a guess that imports nothing."""
    package = re.split(r"[-/]", env_id)[0]
    stem = re.compile(rf"""["']{re.escape(env_id)}["']""")
    for path in sorted(Path.cwd().glob("*.py")):
        if path.is_file() and path.stat().st_size < _LARGEST_SOURCE_BYTES:
            text = path.read_text("utf-8", "replace")
            if "register" in text and (match := stem.search(text)):
                line = text.count("\n", 0, match.start()) + 1
                return f"; if {path.name}, line {line} registers it, write {path.stem}:{env_id}"
    for module in package.lower(), f"{package.lower()}_env", f"gym_{package.lower()}":
        if module.isidentifier() and package != env_id and find_spec(module):
            return f"; if importing {module} registers it, write {module}:{env_id}"
    return ""


def _old_method(layer: gymnasium.Env[Any, Any]) -> object:
    try:
        inspect.signature(layer.reset).bind(seed=0, options=None)
    except TypeError:
        return layer.reset
    start: Any = layer.reset(seed=0)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        return layer.reset
    return layer.step if len(layer.step(layer.action_space.sample())) == 4 else None


def _layers(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _place(code: Any) -> str:
    with suppress(OSError, TypeError):
        return f" ({Path(inspect.getfile(code)).name}, line {inspect.getsourcelines(code)[1]})"
    return ""
