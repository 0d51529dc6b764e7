"""Samples a second of the learner's update on a fixed batch. Needs only PyTorch and NumPy."""

import argparse
import platform
import time

import numpy as np
import torch

from qfleet.agent.batch import Batch
from qfleet.agent.presets import PRESETS
from qfleet.agent.settings import Settings, changed
from qfleet.learner.dqn import DQN

NUM_ACTIONS = 6


def samples_per_second(settings: Settings, device: torch.device, seconds: float) -> float:
    rng, size = np.random.default_rng(0), settings.learner.batch_size
    batch = Batch(
        observations=rng.integers(256, size=(size, 4, 84, 84), dtype=np.uint8),
        actions=rng.integers(NUM_ACTIONS, size=size),
        returns=rng.random((size, settings.heads), np.float32),
        discounts=np.full(size, 0.9, np.float32),
        next_observations=rng.integers(256, size=(size, 4, 84, 84), dtype=np.uint8),
        importance_weights=np.ones(size, np.float32),
    )
    dqn = DQN(settings, NUM_ACTIONS, device)

    def update() -> None:
        # It reads the errors back to the host, so a GPU cannot run ahead of the clock.
        dqn.update(dqn.prepare(batch), settings.learner.learning_rate)

    for _ in range(3):
        update()
    start, updates = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        update()
        updates += 1
    return updates * size / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--preset", choices=PRESETS, default="fleet", help="quick also needs Numba")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    device = options.device
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")
    torch.set_num_threads(options.threads)

    settings = changed(Settings(), PRESETS[options.preset])
    rate = samples_per_second(settings, device, options.seconds)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(
        f"{options.preset}: {settings.network.torso} network, batch {settings.learner.batch_size}, "
        f"{hardware}, threads {options.threads}, torch {torch.__version__}: {rate:,.0f} samples/s"
    )


if __name__ == "__main__":
    main()
