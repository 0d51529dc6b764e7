"""For random play in several games, on one core: the speeds of ingest and of CTS, and memory."""

import argparse
import time

from common import keep_to_one_core, new_learner, new_redis, random_play

from qfleet.agent.settings import Settings
from qfleet.learner.counts import CTS, to_symbols
from qfleet.replay.segment import Segment
from qfleet.replay.store import SegmentStore


def cts_frames_per_second(segments: list[Segment]) -> float:
    """A new model takes the segments in their order of arrival, as it does in a run."""
    batches = [to_symbols(segment.new_frames) for segment in segments]
    CTS().update(batches[0])  # compiles
    model, start = CTS(), time.perf_counter()
    for batch in batches:
        model.update(batch)
    return model.frames_seen / (time.perf_counter() - start)


def ingest(game: str, segments: list[Segment]) -> tuple[float, float]:
    """Steps a second from Redis into the log and the index, and Redis's growth for each step."""
    with new_redis() as address, new_learner(Settings(env=game), address) as (learner, _):
        client, store = address.connect(), SegmentStore(address)
        store.push(segments[0])
        learner.tick(may_update=False)  # compiles
        steps_before, bytes_before = learner.ingest.steps, client.info("memory")["used_memory"]
        for segment in segments[1:]:
            store.push(segment)
        start = time.perf_counter()
        while learner.tick(may_update=False):
            pass
        seconds, steps = time.perf_counter() - start, learner.ingest.steps - steps_before
        return steps / seconds, (client.info("memory")["used_memory"] - bytes_before) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=["pong", "seaquest", "ms_pacman", "freeway"])
    parser.add_argument("--steps", type=int, default=20_480)
    options = parser.parse_args()
    keep_to_one_core()
    print(f"{'game':12}{'CTS frames/s':>14}{'ingest steps/s':>16}{'Redis bytes/step':>18}")
    for game in options.games:
        segments = random_play(game, options.steps)
        cts_rate, (rate, size) = cts_frames_per_second(segments), ingest(game, segments)
        print(f"{game:12}{cts_rate:14,.0f}{rate:16,.0f}{size:18,.0f}")


if __name__ == "__main__":
    main()
