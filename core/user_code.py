"""Users' own functions, which settings name as `module:function`.

A run folder may come from a stranger, so a name is imported only once this process's user has
given it.
"""

import importlib
import importlib.abc
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

from .errors import QfleetError

CODE_SETTINGS = (
    *("env", "features", "policy", "callback", "network.torso", "network.module"),
    *("learner.loss", "bonus.reward", "bonus.model"),
)

_trusted: set[str] = set()


def names_in(values: Mapping[str, object]) -> list[str]:
    """The `module:function` names among some settings."""
    return [name for key in CODE_SETTINGS if ":" in (name := str(values.get(key)))]


def trust(names: Iterable[str]) -> None:
    _trusted.update(map(canonical, names))


def canonical(name: str) -> str:
    """`./worlds/maze.py:make` is `worlds.maze:make`."""
    module, colon, function = name.strip().partition(":")
    if not colon:
        return module
    return f"{module.removeprefix('./').removesuffix('.py').replace('/', '.')}:{function}"


def check_trusted(name: str) -> None:
    if canonical(name) not in _trusted:
        raise QfleetError(
            f"this run uses the code {name!r}, which is imported only if you name it: add "
            f"--trust and that name, or in Python pass trust=[{name!r}]"
        )


def import_module_of(name: str) -> object:
    check_trusted(name)
    if canonical(name).startswith((".", ":")):
        raise QfleetError("module:function takes an installed module, or a file under this folder")
    # The current folder comes first only for now, so that its files shadow no later import of ours.
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        with blaming(name):
            return importlib.import_module(canonical(name).partition(":")[0])
    finally:
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def load_function(name: str) -> Callable[..., Any]:
    module_name, colon, function_name = name.partition(":")
    if not colon:
        raise QfleetError(f"{name!r} should be written module:function")
    function: Callable[..., Any] | None = getattr(import_module_of(name), function_name, None)
    if not callable(function):
        raise QfleetError(f"{module_name} has no function {function_name!r}")
    return function


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns an error in a user's code into one line that says where it happened."""
    try:
        yield
    except QfleetError:
        raise
    except Exception as error:
        raise QfleetError(f"{name} failed with {describe_error(error)}") from error


def describe_error(error: Exception) -> str:
    if isinstance(error, QfleetError):
        return str(error)
    place, users_modules = "", {name.partition(":")[0] for name in _trusted}
    for frame, line in traceback.walk_tb(error.__traceback__):
        path, module = Path(frame.f_code.co_filename), frame.f_globals.get("__name__", "")
        is_here = path.is_relative_to(Path.cwd()) and "site-packages" not in path.parts
        if module in users_modules or (is_here and not module.startswith("qfleet.")):
            place = f" ({path.name}, line {line})"
    return " ".join(f"{type(error).__name__}: {error}".split()) + place


class Source(NamedTuple):
    path: str
    text: str


@dataclass(frozen=True)
class UserCode:
    """All that a run's other processes need to call the user's functions, on any machine."""

    names: list[str]
    folder: str
    sources: dict[str, Source]
    """By module name: those that have been imported from the folder."""

    @classmethod
    def collect(cls, names: list[str]) -> "UserCode":
        folder, sources = Path.cwd(), {}
        for name, module in list(sys.modules.items()) if names else []:
            attributes = getattr(module, "__dict__", {})  # Asking for one may load a lazy module.
            stem, file = folder.joinpath(*name.split(".")), attributes.get("__file__")
            if file in (f"{stem}.py", str(stem / "__init__.py")):
                sources[name] = Source(file, importlib.util.decode_source(Path(file).read_bytes()))
            elif file is None and str(stem) in attributes.get("__path__", ()):
                sources[name] = Source(str(stem / "__init__.py"), "")
        return cls(names, str(folder), sources)

    def install(self) -> None:
        if self.names:
            trust(self.names)
            sys.meta_path.insert(0, _Importer(self.sources))
            with suppress(OSError):  # Where the folder exists, the code finds its data files.
                os.chdir(self.folder)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.ExecutionLoader):
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if fullname not in self._sources:
            return None
        return importlib.util.spec_from_loader(fullname, self)

    def get_filename(self, fullname: str) -> str:
        return self._sources[fullname].path

    def get_source(self, fullname: str) -> str:
        return self._sources[fullname].text

    def is_package(self, fullname: str) -> bool:
        return Path(self.get_filename(fullname)).name == "__init__.py"
