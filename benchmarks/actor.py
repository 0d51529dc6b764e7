"""An actor on one core, which Redis shares, against the emulator alone."""

import argparse

import numpy as np
from common import keep_to_one_core, new_redis
from timing import rates_by_turns

from qfleet.actors.actor import STEPS_PER_TICK, Actor
from qfleet.agent.networks import QNetwork
from qfleet.agent.presets import PRESETS
from qfleet.agent.settings import Settings, changed
from qfleet.envs.atari import AtariGames
from qfleet.replay.control import Control
from qfleet.replay.store import SegmentStore
from qfleet.replay.weights import Weights, WeightsChannel

GAMES = 16
CASES = {"small network": {}, "Nature network": PRESETS["fleet"]}


def compare(settings: Settings, seconds: float) -> dict[str, float]:
    games, rng = AtariGames(settings.env, "sticky", np.arange(GAMES)), np.random.default_rng(0)
    with new_redis() as address:
        Control(address).seat_actors(["actor"])
        store = SegmentStore(address)
        store.claim()
        store.allow(10**9)
        weights = Weights.pack(0, QNetwork(settings, games.spaces).get_state())
        WeightsChannel(address).publish(weights)
        actor, redis = Actor(settings, games.spaces, address, "actor"), address.connect()

        def emulate() -> int:
            games._env.step(rng.integers(games.spaces.num_actions, size=GAMES))
            return GAMES

        def act() -> int:
            # The actor finds new weights whenever it looks.
            redis.hset(f"{address.prefix}weights", "version", rng.bytes(8))
            return STEPS_PER_TICK * actor.tick()

        return rates_by_turns({"emulator": emulate, "actor": act}, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="pong")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    keep_to_one_core()
    for name, changes in CASES.items():
        settings = changed(Settings(env=options.game), changes | {"games": GAMES})
        emulator, actor = compare(settings, options.seconds).values()
        print(f"{name}: {actor:,.0f} steps/s, emulator {emulator:,.0f}: {actor / emulator:.0%}")


if __name__ == "__main__":
    main()
