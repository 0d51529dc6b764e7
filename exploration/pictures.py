"""Pictures of exploration: the most novel frames, and where the players have been."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from qfleet.core.spaces import FRAME_SHAPE, Array
from qfleet.replay.segment import Segment

from .counts import CTS
from .counts.pseudo_counts import PseudoCounts
from .rewards import IntrinsicReward

_TILE_PIXELS = 2 * FRAME_SHAPE[0]
_CAPTION_PIXELS = 16
_GAP_PIXELS = 4
_ROOMS_IN_A_ROW = 6
# A pixel that the model gave a chance of 1 in 3,000 or less is drawn white.
_FULL_SURPRISE_NATS = 8


class NovelFrame(NamedTuple):
    pseudo_count: float
    frame: Array
    probabilities: Array | None
    """Those that the model gave each pixel before it learned the frame, if it tells."""


class Novelty(NamedTuple):
    """What the charts show of a segment."""

    scalars: dict[str, list[float]]
    most_novel: NovelFrame | None = None


def novelty_of(segment: Segment, raw_bonuses: Array, reward: IntrinsicReward) -> Novelty:
    """`reward` has just learned the segment."""
    scalars: dict[str, list[float]] = {"bonus/mean": [raw_bonuses.mean()]}
    if not isinstance(reward, PseudoCounts):
        return Novelty(scalars)
    counts, model = reward.last_counts, reward.model
    scalars["bonus/median_pseudo_count"], t = counts.tolist(), int(counts.argmin())
    if segment.spaces.kind != "image" or np.isinf(counts[t]):
        return Novelty(scalars)
    probabilities = model.last_probabilities(t) if isinstance(model, CTS) else None
    return Novelty(scalars, NovelFrame(counts[t], segment.new_frames[t].copy(), probabilities))


def novel_frames_picture(novel_frames: list[NovelFrame]) -> Array:
    frames = [_tile(it.frame, f"pseudo-count {it.pseudo_count:.2g}") for it in novel_frames]
    surprises = [
        _tile(_glow(-np.log(it.probabilities) / _FULL_SURPRISE_NATS), "surprise")
        for it in novel_frames
        if it.probabilities is not None
    ]
    return _sheet(frames + surprises, columns=len(frames))


def heat_map(places: Array, visits: Array) -> Array:
    """A tile for each room, in which brightness follows the logarithm of the visits."""
    rooms, x, y = places.T.astype(int)
    heat, tiles = 0.2 + 0.8 * np.log(visits) / np.log(visits.max() + 1), []
    for room in np.unique(rooms):
        is_here, levels = rooms == room, np.zeros((max(x.max(), y.max()) + 1,) * 2)
        levels[y[is_here], x[is_here]] = heat[is_here]
        tiles.append(_tile(_glow(levels), f"room {room}: {is_here.sum():,} places"))
    return _sheet(tiles, columns=min(len(tiles), _ROOMS_IN_A_ROW))


def _glow(levels: Array) -> Array:
    """From black at 0, through red and yellow, to white at 1."""
    colours: Array = (255 * (3 * levels[..., None] - np.arange(3)).clip(0, 1)).astype(np.uint8)
    return colours


def _tile(pixels: Array, caption: str) -> Image.Image:
    tile = Image.new("RGB", (_TILE_PIXELS, _CAPTION_PIXELS + _TILE_PIXELS), "white")
    ImageDraw.Draw(tile).text((2, 2), caption, "black")
    enlarged = Image.fromarray(pixels).resize((_TILE_PIXELS,) * 2, Image.Resampling.BOX)
    tile.paste(enlarged, (0, _CAPTION_PIXELS))
    return tile


def _sheet(tiles: list[Image.Image], columns: int) -> Array:
    width, height = (side + _GAP_PIXELS for side in tiles[0].size)
    sheet = Image.new("RGB", (columns * width, -(-len(tiles) // columns) * height), "white")
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % columns * width, number // columns * height))
    return np.asarray(sheet)


class Places(Counter[tuple[int, ...]]):
    """The visits to each (room, x, y), in the environments that tell. For display only."""

    def set_state(self, state: Mapping[str, Array]) -> None:
        places = map(tuple, state["places"].tolist())
        self.update(dict(zip(places, state["visits"].tolist(), strict=True)))

    @property
    def rooms(self) -> set[int]:
        return {room for room, _, _ in self}

    def get_state(self) -> dict[str, Array]:
        return {
            "places": np.array(list(self), np.uint8).reshape(-1, 3),
            "visits": np.array(list(self.values()), np.int64),
        }
