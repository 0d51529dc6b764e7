"""Puts the log's segments together again, as episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qfleet.core import Array, Spaces

from .log import Record
from .segment import Ending, Segment, unpacked_masks


class Episode(NamedTuple):
    """T steps in a row. Unless it `is_whole`, its start has left the replay, or it was cut off."""

    observations: Array
    """T + 1, as the policy sees them."""
    actions: Array
    rewards: Array
    """Raw: not clipped, and with no bonus."""
    terminations: Array
    truncations: Array
    """The last step is one, if it is no termination."""
    masks: Array | None
    """T + 1, where the run has any."""
    is_whole: bool
    is_explorers: bool


def episodes_of(records: Iterable[Record], spaces: Spaces) -> Iterator[Episode]:
    """In the order in which they ended. Those that are under way stay compressed until then."""
    under_way: dict[tuple[int, int], list[Segment]] = {}
    for record in records:
        segment = Segment.decode(record.encoded_segment, spaces)
        earlier = under_way.pop(env := (segment.id.actor, segment.env), [])
        if earlier and earlier[-1].episode_steps != segment.episode_steps - segment.new_steps:
            yield _joined(earlier)
            earlier = []
        if segment.ending in (Ending.CONTINUES, Ending.LIFE_LOST):
            under_way[env] = [*earlier, segment]
        else:
            yield _joined([*earlier, segment])
    yield from map(_joined, under_way.values())


def _joined(segments: list[Segment]) -> Episode:
    first, last, spaces = segments[0], segments[-1], segments[0].spaces
    later = segments[1:]
    # A copy decodes each, so that no segment keeps its frames.
    frames = np.concatenate([replace(first).frames, *(replace(it).new_frames for it in later)])
    actions = np.concatenate([first.actions, *(it.actions[it.carried_steps :] for it in later)])
    rewards = np.concatenate([first.rewards, *(it.rewards[it.carried_steps :] for it in later)])
    masks = np.concatenate([first.masks, *(it.masks[it.carried_steps + 1 :] for it in later)])
    if spaces.stack_frames > 1:
        frames = np.moveaxis(sliding_window_view(frames, spaces.stack_frames, axis=0), -1, 1)
    is_last = np.arange(len(actions)) == len(actions) - 1
    return Episode(
        observations=frames,
        actions=actions.astype(np.int64),
        rewards=rewards,
        terminations=is_last & (last.ending == Ending.TERMINAL),
        truncations=is_last & (last.ending != Ending.TERMINAL),
        masks=unpacked_masks(masks, spaces) if spaces.has_masks else None,
        is_whole=last.ends_episode and last.episode_steps == len(actions),
        is_explorers=bool(first.tag),
    )
