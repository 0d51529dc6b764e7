"""`qfleet benchmark`, and that its check catches an update that is wrong."""

import itertools
import json
import math

import pytest

from qfleet.cli.main import main
from qfleet.experiments import benchmark
from qfleet.learner.agreement import compare_updates
from qfleet.learner.device.steps import EagerStep
from qfleet.learner.dqn import DQN
from tests.helpers import CATCH, DEVICES, random_batch, small_settings


def agreement(changes=None, device="cpu"):
    batches = (random_batch(seed=seed, device=device) for seed in itertools.count())
    return compare_updates(small_settings(changes), CATCH, 1, batches.__next__)


@pytest.mark.parametrize("env", ["catch", "CartPole-v1", "grid4x3"])
def test_the_advice_follows_the_slowest_part_and_nothing_is_left(
    qfleet, monkeypatch, capsys, tmp_path, env
):
    monkeypatch.setattr(benchmark, "SECONDS_OF_EACH", 0.3)
    assert (
        main(["benchmark", env, "--json", "--learner.batch-size", "16", "--replay.ratio", "0.01"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    slowest = min(found["ingest_steps_per_second"], found["learner_samples_per_second"] / 0.01)
    assert found["checks_passed"]
    assert found["actors_advised"] == math.ceil(slowest / found["actor_steps_per_second"]) > 0
    assert not any(tmp_path.iterdir()) and not any(qfleet.runtime.iterdir())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_the_real_update_agrees(optimizer, device):
    assert agreement({"learner.optimizer": optimizer}, device).holds


def test_a_target_that_is_not_synced_is_caught(monkeypatch):
    monkeypatch.setattr(DQN, "sync_target", lambda _: None)
    assert not agreement().holds


def test_an_optimizer_that_a_resume_forgets_is_caught(monkeypatch):
    set_state = DQN.set_state

    def forget(dqn, groups, updates):
        set_state(dqn, groups | ({"optimizer": {}} if dqn.online.window_shapes else {}), updates)

    monkeypatch.setattr(DQN, "set_state", forget)
    assert not agreement().holds


@pytest.mark.parametrize("frozen", ["batch", "learning rate"])
def test_a_step_that_keeps_its_first_input_is_caught(monkeypatch, frozen):
    class Frozen(EagerStep):
        first = None

        def stage(self, batch):
            self.first = self.first or batch
            if frozen == "learning rate":
                self._dqn._optimizer.rate.fill_(4e-4)
            return super().stage(self.first if frozen == "batch" else batch)

    monkeypatch.setattr("qfleet.learner.agreement.make_step", Frozen)
    assert not agreement().holds
