"""What an agent sees and what it can do."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:  # So that `--help` does not wait for NumPy.
    from numpy.typing import NDArray

type Array = NDArray[Any]
type Kind = Literal["image", "vector", "features", "discrete"]

FRAME_SHAPE = (84, 84)
FRAME_BYTES = FRAME_SHAPE[0] * FRAME_SHAPE[1]
STACK_FRAMES = 4
OBSERVATION_SHAPE = (STACK_FRAMES, *FRAME_SHAPE)


@dataclass(frozen=True)
class Spaces:
    """A step brings one frame. An image observation stacks the last few; any other is its frame."""

    num_actions: int
    kind: Kind = "image"
    size: int = 0
    """The length of a vector or of each action's features, or the number of discrete states."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        shapes: dict[Kind, tuple[int, ...]] = {
            "image": FRAME_SHAPE,
            "vector": (self.size,),
            "features": (self.num_actions, self.size),
            "discrete": (),
        }
        return shapes[self.kind]

    @property
    def frame_dtype(self) -> str:
        return {"image": "uint8", "discrete": "int64"}.get(self.kind, "float32")

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * {"image": 1, "discrete": 8}.get(self.kind, 4)

    @property
    def stack_frames(self) -> int:
        return STACK_FRAMES if self.kind == "image" else 1

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return OBSERVATION_SHAPE if self.kind == "image" else self.frame_shape

    @property
    def action_dtype(self) -> str:
        return "u1" if self.num_actions <= 256 else "<u2"

    def random_frames(self, count: int) -> Array:
        """To try a part out on."""
        import numpy as np

        most = {"image": 256, "discrete": self.size}.get(self.kind, 1)
        numbers = most * np.random.default_rng(0).random((count, *self.frame_shape))
        return numbers.astype(self.frame_dtype)

    def __str__(self) -> str:
        seen = {
            "image": "images",
            "vector": f"vectors of {self.size:,} numbers",
            "features": f"{self.size:,} features",
            "discrete": f"{self.size:,} states",
        }
        return f"{seen[self.kind]} and {self.num_actions:,} action{'s' * (self.num_actions > 1)}"

    def to_description(self) -> dict[str, Any]:
        observations = {"kind": self.kind, "size": self.size}
        return {"num_actions": self.num_actions, "observations": observations}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        return cls(description["num_actions"], **description["observations"])
