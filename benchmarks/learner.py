"""The learner beside a plain PyTorch DQN step and its own bare step, in samples a second.

On a GPU it needs only PyTorch and NumPy. So the learner's frames are noise, which arrives at the
replay ratio, and its draws are uniform; `priorities.py` and `ingest.py` time what that leaves out.
"""

import argparse
import copy
import platform
from collections.abc import Callable

import numpy as np
import torch
from timing import rates_by_turns
from torch.nn import functional

from qfleet.agent.arrays import FRAME_SHAPE, OBSERVATION_SHAPE, Array
from qfleet.agent.batch import Draw, transition_dtype
from qfleet.agent.networks import QNetwork
from qfleet.agent.presets import PRESETS
from qfleet.agent.schedules import random_shifts
from qfleet.agent.settings import Settings, changed
from qfleet.agent.spaces import Spaces
from qfleet.learner.background import Background
from qfleet.learner.batches import BatchLoader
from qfleet.learner.dqn import DQN, finite_arrays
from qfleet.learner.frames import FrameRing
from qfleet.learner.search import Search
from qfleet.learner.steps import make_step
from qfleet.learner.trainer import Trainer

PONG = Spaces(num_actions=6)
RESIDENT_FRAMES = 100_000


class NoiseReplay:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self._settings = settings
        self._segment = np.random.default_rng(0).integers(256, size=(70, *FRAME_SHAPE), dtype="u1")
        self._ring = FrameRing(PONG, RESIDENT_FRAMES, device)
        self.loader = BatchLoader(self._ring, fetch_observations=None)
        self._newest = 0
        while self._newest < RESIDENT_FRAMES:
            self.add_segment()

    def add_segment(self) -> None:
        self._newest = self._ring.append(self._segment)

    def draw(self, size: int, rng: np.random.Generator, steps: int = 0) -> Draw:
        transitions = np.zeros(size, transition_dtype(self._settings.heads))
        transitions["frame_number"] = self._newest - rng.integers(RESIDENT_FRAMES - 100, size=size)
        transitions["next_frame"], transitions["discounts"] = self._settings.n_steps, 0.9
        transitions["action"] = rng.integers(PONG.num_actions, size=size)
        transitions["floors"] = -np.inf
        transitions["returns"] = rng.random(transitions["returns"].shape)
        return Draw(np.arange(size), transitions, np.ones(size, np.float32), rng.random(size))

    def update_priorities(self, numbers: Array, td_errors: Array) -> None:
        """Uniform draws need none."""


def learner(settings: Settings, replay: NoiseReplay, device: torch.device) -> Callable[[], int]:
    dqn, size = DQN(settings, PONG, device), settings.learner.batch_size
    trainer = Trainer(dqn, settings, replay, replay.loader, Search(settings), lambda _: None)
    publisher = Background("weights")
    segments_per_update = size / settings.replay.ratio / settings.replay.segment_steps
    added_segments = 0

    def update() -> int:
        nonlocal added_segments
        while added_segments < dqn.updates * segments_per_update:
            trainer.settle()
            replay.add_segment()
            added_segments += 1
        trainer.update(steps=0)
        if dqn.updates % settings.learner.publish_updates == 0 and publisher.is_idle():
            publisher.start(finite_arrays, dqn.weights())
        return size

    return update


def bare_step(settings: Settings, replay: NoiseReplay, device: torch.device) -> Callable[[], int]:
    """The learner's step, compiled where the learner's is, on one batch that is already there."""
    dqn, size = DQN(settings, PONG, device), settings.learner.batch_size
    step = make_step(dqn, settings.learner)
    rng = np.random.default_rng(0)
    batch = replay.loader.load(replay.draw(size, rng), random_shifts(settings.learner, 0, rng))
    dqn.fit_inputs(batch.observations)
    dqn.begin_update(settings.learner.learning_rate)

    def update() -> int:
        step.run(step.stage(batch))
        return size

    return update


def plain_step(settings: Settings, device: torch.device) -> Callable[[], int]:
    """Double DQN as it is usually written, on one batch in the host's memory."""
    size = settings.learner.batch_size
    online = QNetwork(settings, PONG).to(device, memory_format=torch.contiguous_format)
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-4)
    frames = torch.randint(256, (2, size, *OBSERVATION_SHAPE), dtype=torch.uint8)
    actions = torch.randint(PONG.num_actions, (size, 1), device=device)
    rewards = torch.rand(size, 1, device=device)

    def update() -> int:
        observations, next_observations = frames.to(device) / 255
        with torch.no_grad():
            best = online(next_observations)[:, 0].argmax(dim=1, keepdim=True)
            y = rewards + 0.9 * target(next_observations)[:, 0].gather(1, best)
        loss = functional.huber_loss(online(observations)[:, 0].gather(1, actions), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return size

    return update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument(
        "--preset", choices=["quick", "fleet", "nature", "apex", "rainbow"], default="fleet"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=15, help="for each of the three")
    options = parser.parse_args()
    device, is_cuda = options.device, options.device.type == "cuda"
    if is_cuda and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device")
    torch.set_num_threads(options.threads)

    settings = changed(Settings(), PRESETS[options.preset])
    replay = NoiseReplay(settings, device)
    contenders = {
        "plain step": plain_step(settings, device),
        "bare step": bare_step(settings, replay, device),
        "learner": learner(settings, replay, device),
    }
    finish = torch.get_device_module(device).synchronize
    rates = rates_by_turns(contenders, options.seconds, finish)
    hardware = torch.cuda.get_device_name(device) if is_cuda else platform.machine()
    print(
        f"{settings.network.torso} network, batch {settings.learner.batch_size}, {hardware}, "
        f"threads {options.threads}, torch {torch.__version__}"
    )
    for name, rate in rates.items():
        print(f"{name:12}{rate:10,.0f} samples/s{rate / rates['bare step']:7.0%} of the bare step")


if __name__ == "__main__":
    main()
