"""An export: a policy's weights as safetensors, beside a JSON description. It holds no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError

from .errors import Damaged, QfleetError
from .run_folder import check_format, write_atomically
from .settings import AtariProtocol
from .spaces import Array, Kind, Part, Spaces

FORMAT_VERSION = 1
_SUFFIXES = ".safetensors", ".json"


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class Observations(BaseModel):
    kind: Kind
    size: int = Field(ge=0, le=2**20)
    shape: list[int]
    dtype: str
    parts: tuple[Part, ...] = ()
    has_masks: bool = False


class Scores(BaseModel):
    mean: float
    scores: list[float]
    epsilon: float
    truncated: int | None = None


class Description(_Versioned):
    env: str
    protocol: AtariProtocol | None
    steps: int
    is_trained: bool = True
    observations: Observations
    preprocessing: dict[str, Any]
    actions: list[str] = Field(min_length=1, max_length=2**16)
    scores: Scores
    settings: dict[str, Any]

    @property
    def spaces(self) -> Spaces:
        seen = self.observations
        is_double = seen.kind == "vector" and seen.dtype == "float64"
        return Spaces(
            len(self.actions), seen.kind, seen.size, seen.parts, is_double, seen.has_masks
        )


@dataclass(frozen=True)
class Export:
    path: Path
    """Its folder, or either of its files."""

    @property
    def weights(self) -> Path:
        is_file = self.path.suffix in _SUFFIXES and not self.path.is_dir()
        return (self.path if is_file else self.path / "policy").with_suffix(".safetensors")

    @property
    def description(self) -> Path:
        return self.weights.with_suffix(".json")

    @property
    def onnx(self) -> Path:
        return self.weights.with_suffix(".onnx")

    def exists(self) -> bool:
        return self.description.is_file()

    def read(self) -> tuple[Description, dict[str, Array]]:
        text = self.description.read_text("utf-8-sig", errors="replace")
        try:
            version = _Versioned.model_validate_json(text).format_version
            check_format(version, self.description, FORMAT_VERSION)
            return Description.model_validate_json(text), safetensors.numpy.load_file(self.weights)
        except ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"]])
            raise Damaged(self.description, cause) from None
        except (SafetensorError, TypeError) as error:
            raise Damaged(self.weights, error) from None

    def check_replaceable(self) -> None:
        if any(path.exists() for path in (self.weights, self.description, self.onnx)):
            try:
                self.read()
            except (QfleetError, OSError):
                raise QfleetError(f"{self.path} holds files that are not an export") from None

    def write(self, description: Description, arrays: dict[str, Array], onnx: bytes | None) -> None:
        self.weights.parent.mkdir(parents=True, exist_ok=True)
        self.onnx.unlink(missing_ok=True)  # That of an earlier policy.
        write_atomically(self.weights, safetensors.numpy.save(arrays))
        write_atomically(self.description, description.model_dump_json(indent=2).encode())
        if onnx:
            write_atomically(self.onnx, onnx)
