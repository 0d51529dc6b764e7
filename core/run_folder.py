"""Where a run keeps its files."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from .config import Values, read_toml, to_settings, to_toml, to_values
from .errors import QfleetError
from .settings import Settings
from .user_code import check_trusted, names_in

# That of the settings and the status. Checkpoints, segments and exports each have their own.
FORMAT_VERSION = 1
_FORMAT_KEY = "format-version"
_PARTIAL_SUFFIX = ".partial"


@dataclass
class RunFolder:
    path: Path

    def __post_init__(self) -> None:
        path = self.path
        self.config = path / "config.toml"
        self.settings_history = path / "settings-history.json"
        self.episodes = path / "episodes.csv"
        self.rewound_episodes = path / "episodes-rewound.csv"
        self.evaluations = path / "evaluations.csv"
        self.status = path / "status.json"
        self.tensorboard = path / "tensorboard"
        self.replay = path / "replay"
        self.checkpoints = path / "checkpoints"
        self.best_policy = self.checkpoints / "best.safetensors"
        self.due_policies = self.checkpoints / "due"
        self.kept_policies = self.checkpoints / "kept"
        self.first_weights = self.checkpoints / "init.safetensors"

    def checkpoints_newest_first(self) -> list[Path]:
        return sorted(self.checkpoints.glob("[0-9]" * 6 + ".safetensors"), reverse=True)

    def is_unused(self) -> bool:
        return not self.path.exists() or all(
            entry.name == self.config.name + _PARTIAL_SUFFIX for entry in self.path.iterdir()
        )

    def read_settings(self) -> Settings:
        if not self.path.exists():
            raise QfleetError(f"there is no run at {self.path}")
        values = read_toml(self.config) if self.config.is_file() else {}
        if _FORMAT_KEY not in values:
            raise QfleetError(f"{self.path} holds something other than a qfleet run")
        check_format(values.pop(_FORMAT_KEY), self.path)
        return to_settings(values)

    def write_settings(self, settings: Settings) -> None:
        text = f"{_FORMAT_KEY} = {FORMAT_VERSION}\n{to_toml(settings)}"
        write_atomically(self.config, text.encode())


def with_config_file(flags: Values, path: Path) -> Values:
    """Adds a user's settings file, which may be the `config.toml` of someone's run."""
    values = {key: value for key, value in read_toml(path).items() if key not in flags}
    if _FORMAT_KEY in values:
        check_format(values.pop(_FORMAT_KEY), path)
        for name in names_in(values):
            check_trusted(name)
        # A run from before a setting existed had its default, whatever its preset has now.
        values = {key: it for key, it in to_values(Settings()).items() if it is not None} | values
    return values | flags


def shared_name(path: str | Path) -> str:
    """A path as others may see it, with no folder above the current one."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100
    if whole.is_relative_to(Path.cwd()):
        return str(whole.relative_to(Path.cwd()))
    return f"{whole.name}#{zlib.crc32(bytes(whole)):08x}"


def check_format(version: object, source: object, known_version: int = FORMAT_VERSION) -> None:
    if version != known_version:
        raise QfleetError(
            f"{source} has format version {version}, and this qfleet reads version "
            f"{known_version}; upgrade qfleet"
        )


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process dies."""
    partial = path.with_name(path.name + _PARTIAL_SUFFIX)
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
