"""Steps a second of the two ways to play Atari, with 16 environments on one core."""

import argparse
from collections.abc import Callable

import numpy as np
from timing import rates_by_turns

from qfleet.envs.atari import AtariEnvs
from qfleet.envs.consoles import ConsoleEnvs
from qfleet.envs.vector import Envs


def random_play(envs: Envs) -> Callable[[], int]:
    rng, count = np.random.default_rng(0), len(envs.observations)
    return lambda: len(envs.step(rng.integers(envs.spaces.num_actions, size=count)).frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=["pong", "ms_pacman"])
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    for game in options.games:
        ways = {"vector": AtariEnvs, "consoles": ConsoleEnvs}
        players = {
            name: random_play(it(game, "sticky", np.arange(16))) for name, it in ways.items()
        }
        vector, consoles = rates_by_turns(players, options.seconds).values()
        print(f"{game}: vector {vector:,.0f}, consoles {consoles:,.0f}: {vector / consoles:.2f}x")


if __name__ == "__main__":
    main()
