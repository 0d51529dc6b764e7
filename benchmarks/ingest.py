"""For random play in several games: CTS frames a second on one core, and Redis bytes a step."""

import argparse
import itertools
import time
from contextlib import closing

from qfleet.actors.rollout import Rollout
from qfleet.agent.arrays import STACK_FRAMES
from qfleet.agent.settings import Settings
from qfleet.deploy.locks import private_folder
from qfleet.deploy.servers import own_redis_address, start_redis, wait_for_redis
from qfleet.learner.counts import CTS, to_symbols
from qfleet.replay.control import Seat
from qfleet.replay.segment import Segment, SegmentId
from qfleet.replay.store import SegmentStore


def random_play(game: str, steps: int) -> list[Segment]:
    settings = Settings(env=game)
    rollout = Rollout(settings, Seat(0, 1), 0, (SegmentId(2**63, i) for i in itertools.count()))
    return [segment for _ in range(steps // settings.games) for segment in rollout.step(None, 0)]


def cts_frames_per_second(segments: list[Segment]) -> float:
    """A new model takes the segments in their order of arrival, as it does in a run."""
    batches = [to_symbols(s.frames()[STACK_FRAMES + s.carried_steps :]) for s in segments]
    CTS().update(batches[0])  # compiles
    model, start = CTS(), time.perf_counter()
    for batch in batches:
        model.update(batch)
    return model.frames_seen / (time.perf_counter() - start)


def redis_bytes_per_step(segments: list[Segment]) -> float:
    """The growth of a new server's `used_memory`, so keys and the allocator's rounding count."""
    with (
        private_folder() as folder,
        closing(start_redis(folder, address := own_redis_address(folder))) as server,
    ):
        wait_for_redis(server, address)
        client, store = address.connect(), SegmentStore(address)
        before = client.info("memory")["used_memory"]
        for segment in segments:
            store.push(segment)
            store.acknowledge(store.deliveries()[0], run_steps=0)
        steps = sum(segment.new_steps for segment in segments)
        return (client.info("memory")["used_memory"] - before) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=["pong", "seaquest", "ms_pacman", "freeway"])
    parser.add_argument("--steps", type=int, default=20_480)
    options = parser.parse_args()
    print(f"{'game':12}{'CTS frames/s':>14}{'Redis bytes/step':>18}")
    for game in options.games:
        segments = random_play(game, options.steps)
        rate, size = cts_frames_per_second(segments), redis_bytes_per_step(segments)
        print(f"{game:12}{rate:14,.0f}{size:18,.0f}")


if __name__ == "__main__":
    main()
