"""The array type, and the shape of the images that an agent sees."""

from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

FRAME_SHAPE = (84, 84)
FRAME_BYTES = FRAME_SHAPE[0] * FRAME_SHAPE[1]
STACK_FRAMES = 4
OBSERVATION_SHAPE = (STACK_FRAMES, *FRAME_SHAPE)
