import pytest

from qfleet.replay.channels import SegmentStore
from tests.helpers import Pipeline, small_settings


@pytest.mark.parametrize(("actors", "sync"), [(1, True), (4, False), (16, True)])
def test_the_replay_ratio_holds_at_any_actor_count(tmp_path, address, actors, sync):
    cart_pole = {"env": "CartPole-v1", "network.torso": "mlp", "learner.batch-size": 64}
    settings = small_settings(cart_pole | {"sync": sync, "replay.ratio": 0.25})
    pipeline = Pipeline(settings, tmp_path, address, actors).run_to(20_000)
    status = pipeline.stop().learner.status()
    assert status.samples / (status.steps - 200) == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize("ratio", [0, 0.01, 50])
def test_no_ratio_deadlocks(tmp_path, address, ratio):
    settings = small_settings({"replay.ratio": ratio, "learner.batch-size": 32})
    pipeline = Pipeline(settings, tmp_path, address).run_to(4000 if ratio < 1 else 450)
    assert pipeline.stop().learner.dqn.updates > 0


@pytest.mark.parametrize("ratio", [0, 1])
def test_with_the_learner_paused_actors_wait_and_still_obey(tmp_path, address, ratio):
    pipeline = Pipeline(small_settings({"replay.ratio": ratio}), tmp_path, address).run_to(500)
    [actor] = pipeline.actors
    worked = [actor.tick() for _ in range(50)]
    assert not any(worked[5:])
    backlog = SegmentStore(pipeline.address).progress().steps - pipeline.learner.ingest.steps
    assert backlog <= 4 * 4 * 16
    pipeline.stop()
    assert actor.is_done


def test_a_run_ends_at_its_steps_with_nothing_owed(tmp_path, address):
    pipeline = Pipeline(small_settings({"steps": 1000}), tmp_path, address)
    while not pipeline.loop.is_done:
        pipeline.tick()
    status = pipeline.stop().learner.status()
    assert 1000 <= status.steps < 1000 + 16
    assert status.samples == pytest.approx(800, abs=2 * 16)
