"""A segment: some steps of one episode, which stand alone. `docs/formats.md` has its bytes."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import zstandard

from qfleet.core import Array, Spaces
from qfleet.core.errors import Damaged
from qfleet.core.run_folder import check_format

FORMAT_VERSION = 1
# Longer blocks compress better, but a sample has to decode every block that it touches.
BLOCK_FRAMES = 12

_SEAL_BYTES = 8
_HEADER = struct.Struct("<H QIHH d BHH dI")


class Ending(IntEnum):
    CONTINUES = 0
    TERMINAL = 1
    TIME_LIMIT = 2
    ABANDONED = 3
    """The actor stopped or was given other work, or the environment failed."""
    LIFE_LOST = 4
    """Returns end here, and the episode goes on."""

    @classmethod
    def of(cls, terminated: bool, truncated: bool, has_lost_life: bool = False) -> "Ending":
        if terminated or truncated:
            return cls.TERMINAL if terminated else cls.TIME_LIMIT
        return cls.LIFE_LOST if has_lost_life else cls.CONTINUES


class SegmentId(NamedTuple):
    actor: int
    """Random, and new each time an actor starts."""
    sequence: int


@dataclass(frozen=True)
class Segment:
    spaces: Spaces
    """The run's, and so not among the bytes."""
    id: SegmentId
    actor_slot: int
    env: int
    """The environment's number in the fleet."""
    tag: float
    """What the actor's behaviour calls the episode. 0 is play for score alone."""
    ending: Ending
    carried_steps: int
    """Leading steps repeated from the segment before, where their n-step returns were open."""
    episode_score: float
    episode_steps: int
    actions: Array
    rewards: Array
    masks: Array
    """As packed bits: the actions that the first step had, then those that each step led to."""
    block_ends: Array
    blocks: bytes
    """Compressed frames: those that the first action saw, then the one that each action led to."""
    places: Array
    """For display only: the (room, x, y) that each new step led to, where it is known."""

    @property
    def new_steps(self) -> int:
        return len(self.actions) - self.carried_steps

    @property
    def ends_episode(self) -> bool:
        return self.ending in (Ending.TERMINAL, Ending.TIME_LIMIT)

    @cached_property
    def frames(self) -> Array:
        count = self.spaces.stack_frames + len(self.actions)
        frames = np.empty((count, *self.spaces.frame_shape), self.spaces.frame_dtype)
        decompress_into(frames, self.blocks, zstandard.ZstdDecompressor())
        return frames

    @property
    def new_frames(self) -> Array:
        """Those that the new steps led to."""
        return self.frames[self.spaces.stack_frames + self.carried_steps :]

    @property
    def last_observation(self) -> Array:
        return self.frames[-self.spaces.stack_frames :].reshape(self.spaces.observation_shape)

    def encode(self) -> bytes:
        player = *self.id, self.actor_slot, self.env, self.tag
        episode = self.carried_steps, len(self.actions), self.episode_score, self.episode_steps
        header = _HEADER.pack(FORMAT_VERSION, *player, self.ending, *episode)
        arrays = (
            self.actions.astype(self.spaces.action_dtype),
            self.rewards.astype("<f4"),
            self.masks,
            self.block_ends.astype("<u4"),
        )
        parts = [header, *(array.tobytes() for array in arrays), self.blocks, self.places.tobytes()]
        return _seal(body := b"".join(parts)) + body

    @classmethod
    def decode(cls, encoded: bytes, spaces: Spaces) -> Self:
        body = encoded[_SEAL_BYTES:]
        if encoded[:_SEAL_BYTES] != _seal(body):
            raise Damaged("a segment", "its checksum is wrong")
        check_format(int.from_bytes(body[:2], "little"), "a replay segment", FORMAT_VERSION)
        _, actor, sequence, *fields = _HEADER.unpack_from(body)
        slot, env, tag, ending, carried_steps, steps, episode_score, episode_steps = fields
        blocks = -(-(spaces.stack_frames + steps) // BLOCK_FRAMES)
        shapes = (steps,), (steps,), (steps + 1, spaces.mask_bytes), (blocks,)
        dtypes = spaces.action_dtype, "<f4", "u1", "<u4"
        layout = np.dtype([("", *field) for field in zip(dtypes, shapes, strict=True)])
        actions, rewards, masks, block_ends = np.frombuffer(body, layout, 1, _HEADER.size)[0]
        rest = body[_HEADER.size + layout.itemsize :]
        places = np.frombuffer(rest[block_ends[-1] :], np.uint8).reshape(-1, 3)
        episode: Any = Ending(ending), carried_steps, episode_score, episode_steps
        contents: Any = actions, rewards, masks, block_ends, rest[: block_ends[-1]], places
        return cls(spaces, SegmentId(actor, sequence), slot, env, tag, *episode, *contents)


def unpacked_masks(packed: Array, spaces: Spaces) -> Array:
    """Where the run has no masks, their last axis is empty."""
    return np.unpackbits(packed, axis=-1)[..., : spaces.num_actions].astype(bool)


def _seal(body: bytes) -> bytes:
    return b"QSEG" + zlib.crc32(body).to_bytes(4, "little")


def compress(frames: Array) -> tuple[Array, bytes]:
    """Blocks of consecutive frames, each compressed alone, and the byte at which each ends."""
    compressor = zstandard.ZstdCompressor(level=3)
    blocks = [
        compressor.compress(frames[start : start + BLOCK_FRAMES].data)
        for start in range(0, len(frames), BLOCK_FRAMES)
    ]
    return np.cumsum([len(block) for block in blocks]), b"".join(blocks)


def decompress_into(frames: Array, blocks: bytes, decompressor: zstandard.ZstdDecompressor) -> None:
    """Fill `frames` from the start of `blocks`."""
    reader = decompressor.stream_reader(blocks, read_across_frames=True)
    if reader.readinto(frames.data) != frames.nbytes:
        raise Damaged("a segment", "frames are missing")
