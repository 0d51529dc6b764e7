"""What an agent sees and what it can do."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:  # So that `--help` does not wait for NumPy.
    from numpy.typing import NDArray

type Array = NDArray[Any]
type Kind = Literal["image", "parts", "vector", "features", "discrete", "hashed"]
type Shape = tuple[int, ...]

FRAME_SHAPE = (84, 84)
FRAME_BYTES = FRAME_SHAPE[0] * FRAME_SHAPE[1]
STACK_FRAMES = 4
OBSERVATION_SHAPE = (STACK_FRAMES, *FRAME_SHAPE)

ITEM_BYTES = {"uint8": 1, "float32": 4, "float64": 8, "int64": 8}
_MOST_COLOURS = 3


@dataclass(frozen=True)
class Part:
    """One array of an observation. `docs/environments.md` says which gets which role."""

    name: str
    role: Literal["picture", "board", "numbers", "words"]
    shape: Shape
    dtype: Literal["uint8", "float32", "float64"]
    is_channels_last: bool = False
    shrink: int = 1
    """A picture's pixel is the mean of so many of the environment's, down and across."""
    codes: int = 0
    """A board of whole numbers has so many kinds of cell. Any other has 0."""

    @property
    def sides(self) -> Shape:
        return self.shape[-3:-1] if self.is_channels_last else self.shape[-2:]

    @property
    def planes(self) -> int:
        return math.prod(self.shape) // math.prod(self.sides)

    @property
    def is_one_picture(self) -> bool:
        """One with more planes has been stacked already."""
        return self.role == "picture" and self.planes <= _MOST_COLOURS

    @property
    def input_shape(self) -> Shape:
        """As a network gets it."""
        if self.role == "picture":
            return self.planes * (STACK_FRAMES if self.is_one_picture else 1), *self.sides
        return (self.shape[0], 8 * self.shape[1]) if self.role == "words" else self.shape

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    def channels_first(self, batch: Any) -> Any:
        """A NumPy or PyTorch batch as (batch, plane, row, column). Stacked frames add planes."""
        if self.is_channels_last:
            batch = batch.swapaxes(-1, -2).swapaxes(-2, -3)
        return batch.reshape(batch.shape[0], -1, *self.sides)

    def __str__(self) -> str:
        shape, shrunk = " x ".join(map(str, self.shape)), f" (shrunk {self.shrink} times)"
        pictures = f"the last {STACK_FRAMES} pictures" if self.is_one_picture else "pictures"
        seen = {
            "picture": f"{pictures} of {shape}{shrunk * (self.shrink > 1)}",
            "board": f"boards of {shape}",
            "numbers": f"{shape} number{'s' * (shape != '1')}",
            "words": "words",
        }
        return f"{self.name} as " * bool(self.name) + seen[self.role]


@dataclass(frozen=True)
class Spaces:
    """A step brings one frame. Where there are pictures, an observation stacks the last few.

    An `image` is grey and 84 x 84, as in Atari. A frame of several `parts` is their bytes.
    """

    num_actions: int
    kind: Kind = "image"
    size: int = 0
    """The length of a vector or of each action's features, or the number of states."""
    parts: tuple[Part, ...] = ()
    is_double: bool = False
    """Whether a vector needs double precision."""
    has_masks: bool = False

    @cached_property
    def part_starts(self) -> list[int]:
        """The byte of a frame at which each part starts, and then the frame's length."""
        return list(accumulate((8 * -(-part.bytes // 8) for part in self.parts), initial=0))

    @cached_property
    def frame_shape(self) -> Shape:
        shapes: dict[Kind, Shape] = {
            "image": FRAME_SHAPE,
            "parts": self.parts[0].shape if len(self.parts) == 1 else (self.part_starts[-1],),
            "vector": (self.size,),
            "features": (self.num_actions, self.size),
        }
        return shapes.get(self.kind, ())

    @cached_property
    def frame_dtype(self) -> str:
        if self.kind in ("vector", "features"):
            return "float64" if self.is_double else "float32"
        if self.kind in ("discrete", "hashed"):
            return "int64"
        return self.parts[0].dtype if len(self.parts) == 1 else "uint8"

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * ITEM_BYTES[self.frame_dtype]

    @property
    def has_pictures(self) -> bool:
        return self.kind == "image" or any(part.role == "picture" for part in self.parts)

    @cached_property
    def stack_frames(self) -> int:
        is_stacked = self.kind == "image" or any(part.is_one_picture for part in self.parts)
        return STACK_FRAMES if is_stacked else 1

    @property
    def observation_shape(self) -> Shape:
        return (STACK_FRAMES, *self.frame_shape) if self.stack_frames > 1 else self.frame_shape

    @property
    def input_shape(self) -> Shape | dict[str, Shape]:
        """As a torso gets an observation. Several parts come as a dictionary."""
        shapes = {part.name: part.input_shape for part in self.parts}
        return shapes if len(shapes) > 1 else next(iter(shapes.values()), self.observation_shape)

    @property
    def table_rows(self) -> int:
        """Hashed states have one more, for all those that have not been visited."""
        return {"discrete": self.size, "hashed": self.size + 1}.get(self.kind, 0)

    @property
    def action_dtype(self) -> str:
        return "u1" if self.num_actions <= 256 else "<u2"

    @property
    def mask_bytes(self) -> int:
        return self.has_masks * -(-self.num_actions // 8)

    def split(self, frames: Any, dtypes: Any) -> list[Any]:
        """The parts of a NumPy or PyTorch array of frames. `dtypes` is that library."""
        if len(self.parts) == 1:
            return [frames]
        return [
            frames[..., start : start + part.bytes]
            .view(getattr(dtypes, part.dtype))
            .reshape(*frames.shape[:-1], *part.shape)
            for part, start in zip(self.parts, self.part_starts, strict=False)
        ]

    def random_frames(self, count: int) -> Array:
        """To try a part out on."""
        import numpy as np

        rng, frames = (
            np.random.default_rng(0),
            np.zeros((count, *self.frame_shape), self.frame_dtype),
        )
        for array in self.split(frames, np) or [frames]:
            most = {"uint8": 256, "int64": self.size}.get(array.dtype.name, 1)
            array[:] = most * rng.random(array.shape)
        return frames

    def __str__(self) -> str:
        precision = " in double precision" * self.is_double
        seen = {
            "image": f"the last {STACK_FRAMES} grey pictures of 84 x 84",
            "parts": ", ".join(map(str, self.parts)),
            "vector": f"{self.size:,} number{'s' * (self.size > 1)}{precision}",
            "features": f"{self.size:,} features",
            "discrete": f"{self.size:,} states",
            "hashed": f"up to {self.size:,} states",
        }
        actions = f"action{'s' * (self.num_actions > 1)}{' with a mask' * self.has_masks}"
        return f"{seen[self.kind]}{',' * (len(self.parts) > 1)} and {self.num_actions:,} {actions}"

    def to_description(self) -> dict[str, Any]:
        observations = asdict(self)
        return {"num_actions": observations.pop("num_actions"), "observations": observations}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        from pydantic import TypeAdapter

        values = description["observations"] | {"num_actions": description["num_actions"]}
        return TypeAdapter(cls).validate_python(values)


def greedy(values: Array, masks: Array | None) -> Array:
    """In each row, the best of the actions that are allowed."""
    if masks is not None:
        values = values.copy()
        values[~masks] = -math.inf
    actions: Array = values.argmax(axis=1)
    return actions
