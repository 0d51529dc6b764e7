"""The GPU's way of learning. All that a CPU can check of it is checked there too."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from qfleet.core.spaces import FRAME_BYTES
from qfleet.exploration.rules import ReplayRules
from qfleet.learner import dqn as dqn_module
from qfleet.learner import trainer
from qfleet.learner.device import frame_cache
from qfleet.learner.device.batches import BatchLoader
from qfleet.learner.device.frame_cache import FrameCache
from qfleet.learner.device.steps import CompiledStep, EagerStep, make_step
from qfleet.learner.dqn import DQN
from qfleet.replay.channels import SegmentStore
from tests.commands import TRAIN_CATCH
from tests.helpers import (
    CATCH,
    CPU,
    DEVICES,
    NEEDS_CUDA,
    Pipeline,
    assert_same_arrays,
    random_batch,
    small_settings,
    state_of,
)

RAINBOW_PARTS = {"network.noisy": True, "network.atoms": 11}
SCALED = {"network.scale-values": True}
BINS = SCALED | {"network.bins": 11, "network.background": True}
QUANTILES = {"network.quantiles": 4, "learner.loss": "munchausen"}


def losses(make, device=CPU, changes=None, updates=8):
    """Of a new network, over several batches, at a learning rate that changes."""
    dqn = DQN(small_settings(changes), CATCH, torch.device(device))
    dqn.note_largest_reward(1)
    dqn.fit(random_batch(device=device))
    step, found = make(dqn), []
    for seed in range(updates):
        dqn.resample_noise(np.random.default_rng(seed))
        dqn.begin_update(1e-4 * (1 + seed % 2))
        found.append(step.run(step.stage(random_batch(seed=seed, device=device)))["td_loss"].item())
        if seed == 5:
            dqn.sync_target()
    return found


@pytest.mark.parametrize("cached_frames", [10_000, 300, 7])
def test_resident_frames_give_the_batches_that_redis_gives(tmp_path, address, cached_frames):
    changes = {"env": "pong", "replay.capacity": 500, "replay.ratio": 0.1}
    settings = small_settings(changes | {"replay.resident-bytes": cached_frames * FRAME_BYTES})
    stopped = Pipeline(settings, tmp_path, address).run_to(900).stop()
    pipeline = Pipeline(settings, tmp_path, address).run_to(stopped.learner.ingest.steps + 200)
    learner, rng, rules = pipeline.stop().learner, np.random.default_rng(0), ReplayRules()
    draw, fetched = learner.ingest.index.draw(1000, rng), []
    store = SegmentStore(pipeline.address)
    spy = SimpleNamespace(observations=lambda *it: fetched.extend(it[1]) or store.observations(*it))

    expected = BatchLoader(FrameCache(CATCH, 0, CPU), store, rules).load(
        draw, np.zeros((1000, 2), int)
    )
    resident = BatchLoader(learner.cache, spy, rules)
    assert all(map(torch.equal, resident.load(draw, np.zeros((1000, 2), int)), expected))
    assert bool(fetched) == (cached_frames < 500) and len(fetched) < 1000


@pytest.mark.parametrize("in_flight", [0, 4])
def test_a_run_on_resident_frames_ends_with_the_same_weights(
    tmp_path, address, monkeypatch, in_flight
):
    monkeypatch.setitem(trainer.UPDATES_IN_FLIGHT, "cpu", in_flight)
    learners = [
        Pipeline(small_settings({"replay.resident-bytes": size}), tmp_path / size, address)
        .run_to(700)
        .stop()
        .learner
        for size in ("0", "50M")
    ]
    assert learners[0].dqn.updates > 20 and learners[1].cache.capacity
    assert_same_arrays(*(state_of(learner.dqn) for learner in learners))
    assert_same_arrays(*(learner.ingest.index.get_state() for learner in learners))


@pytest.mark.parametrize(("free_gb", "resident_gb"), [(80, 8.5), (6, 3.97), (1, 0)])
def test_a_gpu_holds_as_much_of_the_window_as_it_has_room_for(monkeypatch, free_gb, resident_gb):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gb * 10**9, 0))
    settings = small_settings({"replay.capacity": "1M", "replay.segment-steps": 64})
    frames = frame_cache.cached_frames(settings, CATCH, torch.device("cuda"))
    assert frames * FRAME_BYTES / 1e9 == pytest.approx(resident_gb, abs=0.05)
    assert frame_cache.cached_frames(settings, CATCH, CPU) == 0


@pytest.mark.parametrize("device", DEVICES)
def test_the_ring_gathers_the_newest_frames_across_its_seam(device):
    cache, rng = FrameCache(CATCH, 50, torch.device(device)), np.random.default_rng(0)
    frames = rng.integers(256, size=(130, 84, 84), dtype=np.uint8)
    assert [cache.append(part) for part in np.split(frames, [60, 90])] == [0, 60, 90]
    assert cache.holds(np.array([79, 80, 129, 130])).tolist() == [False, True, True, False]
    firsts = np.arange(80, 127)
    np.testing.assert_array_equal(cache.stacks(firsts).cpu(), frames[firsts[:, None] + range(4)])


@pytest.mark.parametrize("changes", [{}, RAINBOW_PARTS, SCALED, BINS, QUANTILES])
def test_the_update_compiles_as_one_graph_and_gives_the_same_losses(caplog, changes):
    compiled = losses(lambda dqn: CompiledStep(dqn, backend="aot_eager"), changes=changes)
    assert compiled == pytest.approx(losses(EagerStep, changes=changes), rel=1e-3)
    assert "did not compile" not in caplog.text


def test_an_update_that_does_not_compile_still_runs(caplog):
    def no_compiler(*_):
        raise RuntimeError("no compiler here")

    assert losses(lambda dqn: CompiledStep(dqn, no_compiler)) == losses(EagerStep)
    assert caplog.text.count("did not compile") == 1


@pytest.mark.parametrize(
    "changes",
    [
        {},
        RAINBOW_PARTS,
        SCALED,
        SCALED | RAINBOW_PARTS,
        BINS,
        QUANTILES,
        {"learner.optimizer": "rmsprop"},
    ],
)
def test_nothing_in_an_update_reads_from_the_device(changes):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    dqn, seen = DQN(small_settings(changes), CATCH, CPU), set()
    prepared = dqn.prepare(random_batch())
    with Watch():
        dqn.begin_update(1e-4)
        loss, readings = dqn.loss(prepared)
        dqn.descend(loss, readings)
        assert not seen & {"_local_scalar_dense", "nonzero"}
        loss.item()
    assert "_local_scalar_dense" in seen


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_is_close_to_full_precision(device, monkeypatch):
    monkeypatch.setattr(dqn_module, "uses_bfloat16", lambda it, _: it.network.mixed_precision)
    as_on_a_gpu = partial(CompiledStep, backend="aot_eager")
    full, mixed = (
        losses(as_on_a_gpu, device, {"network.mixed-precision": is_mixed}, updates=3)
        for is_mixed in (False, True)
    )
    assert mixed == pytest.approx(full, rel=0.03) and mixed != full


@NEEDS_CUDA
@pytest.mark.parametrize(
    ("optimizer", "parts"),
    [
        ("adam", {}),
        ("soap", {}),
        ("rmsprop", {}),
        ("adam", RAINBOW_PARTS),
        ("adam", SCALED),
        ("adam", BINS),
        ("adam", QUANTILES),
        ("adam", SCALED | RAINBOW_PARTS),
    ],
)
def test_the_captured_update_gives_the_eager_ones_losses(optimizer, parts, caplog):
    changes = parts | {"learner.optimizer": optimizer, "network.torso": "nature"}
    fast = losses(make_step, "cuda", changes)
    assert fast == pytest.approx(losses(EagerStep, "cuda", changes), rel=0.03)
    assert "more slowly" not in caplog.text


READS_BACK = """
from qfleet.learner.device.steps import CompiledStep
CompiledStep._compile = lambda step, batch: step._loss
run = CompiledStep.run
CompiledStep.run = lambda step, batch: batch.discounts.sum().item() is None or run(step, batch)
"""


@NEEDS_CUDA
def test_after_a_failed_capture_a_new_process_trains_without_a_graph(qfleet):
    line = TRAIN_CATCH.replace("--device cpu", "--device cuda")
    train = qfleet.start(f"{line} --steps 3k", patch=READS_BACK)
    output = train.stdout.read()
    assert train.wait() == 0 and output.count("was not captured") == 1, output
    assert qfleet.status("run")["updates"] == pytest.approx(2800 * 0.25 / 16, abs=2)


@NEEDS_CUDA
def test_status_says_when_the_frames_no_longer_fit_on_the_gpu(qfleet):
    line = TRAIN_CATCH.replace("--device cpu", "--device cuda")
    qfleet.start(f"{line} --sync --no-learner.compile --replay.resident-bytes 20M")
    qfleet.status_when("run", lambda status: (status["gpu_frames_share"] or 1) < 1)
    assert "no longer fit on the GPU" in qfleet("status")
