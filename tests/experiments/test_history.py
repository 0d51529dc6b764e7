"""What a run leaves for later work: its evaluations, kept policies, weights and replay."""

import json
import runpy
import signal
import socket
from pathlib import Path

import numpy as np
import optuna
import pytest

from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.experiments import Run
from tests.commands import LIGHT
from tests.helpers import ROOT, Pipeline, logged_segments, preset_settings, small_settings


@pytest.fixture
def train(qfleet, monkeypatch, capsys):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line, exit_code=0):
        assert main(f"train {LIGHT} --sync --no-tensorboard {line}".split()) == exit_code
        return "".join(capsys.readouterr())

    return run


def test_every_evaluation_episode_is_kept_also_in_a_file_that_a_spreadsheet_saved(train):
    line = "CartPole-v1 --run run --eval.every-steps 400 --eval.episodes 2 --episode-steps 9"
    train(f"{line} --steps 500")
    header, *rows = (path := Path("run/evaluations.csv")).read_text().splitlines()
    assert header == "step,seconds,episode,score,length,truncated"
    lines = [f"{header},note", *(f"{row},mine" for row in reversed(rows))]
    path.write_text("\r\n".join(lines), "utf-8-sig", newline="")
    train(f"{line} --steps 900")
    train(f"{line} --steps 900")

    found, status = Run("run").evaluations(), Run("run").status()
    assert (found["step"] // 100).tolist() == [4, 4, 5, 5, 6, 6, 8, 8, 9, 9]
    assert (
        found["score"][-2:].mean() == status.eval_score and (np.diff(found["seconds"]) >= 0).all()
    )
    assert (found["score"] == found["length"]).all() and found["truncated"].any()
    assert path.read_text().count("mine") == 4


def test_a_kept_policy_is_that_of_its_step(train, capsys):
    train("CartPole-v1 --run run --steps 1000 --keep-every-steps 400 --eval.every-steps 0")
    assert main(["eval", "run", "--step", "0.8k", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["step"] // 16 == 800 // 16
    assert main(["export", "run", "--step", "400", "--out", "out"]) == 0
    policies = [load_policy("out"), *(load_policy("run", step=it) for it in (400, 800, 1000))]
    exported, *q = (policy.q_values(np.ones((1, 4))).tobytes() for policy in policies)
    assert exported == q[0] and len(set(q)) == 3
    assert main(["eval", "run", "--step", "600"]) == 1
    assert f"nearest that it has are {policies[1].steps}, " in capsys.readouterr().err


def test_init_keeps_the_layers_that_fit_with_their_scales_and_shares_no_path(
    train, tmp_path_factory, monkeypatch
):
    source, observations = tmp_path_factory.mktemp("private") / "first", np.eye(4)
    train(f"CartPole-v1 --run {source} --steps 800 --eval.every-steps 0")
    monkeypatch.setattr(socket, "gethostname", lambda: "my-laptop")
    line = f"CartPole-v1 --run run --init {source} --seed 1 --learner.learning-rate 1e-12"
    assert "New: none" in train(f"{line} --steps 400")
    assert "keeps" not in train(f"{line} --steps 500")
    before, after = (load_policy(it).q_values(observations) for it in (source, "run"))
    np.testing.assert_allclose(after, before, rtol=1e-3)

    assert (
        main(["export", "run", "--out", "out"]) == main(["report", str(Path("run").resolve())]) == 0
    )
    for path in filter(Path.is_file, Path().rglob("*")):
        for word in "my-laptop", str(source.parent), str(Path.cwd()):
            assert word not in str(path) and word.encode() not in path.read_bytes(), path

    said = train("Acrobot-v1 --run other --init out --steps 100 --eval.every-steps 0")
    assert "keeps the layers torso.3, torso.4. New: torso.1, output" in said
    assert "no layer of out" in train("grid4x3 --run no --init out --learner.optimizer sgd", 1)
    assert not Path("no").exists()


def test_transitions_are_the_episodes_that_were_played(qfleet, address):
    settings = small_settings({"replay.segment-steps": 4, "games": 3})
    pipeline = Pipeline(settings, Path("run"), address).run_to(300).stop()
    episodes = list(Run("run").transitions())
    assert sum(len(it.actions) for it in episodes) == pipeline.learner.ingest.steps
    whole = [it for it in episodes if it.is_whole]
    scores = [it.episode_score for it in logged_segments(pipeline.folder) if it.ends_episode]
    assert [it.rewards.sum() for it in whole] == scores and len(whole) < len(episodes)
    for episode in whole:
        assert episode.terminations.tolist() == [False] * 5 + [True]
        assert episode.observations.shape == (7, 4, 84, 84)
        ball_rows = (episode.observations[:, -1, ::12] >= 128).any(axis=2).argmax(axis=1)
        paddles = (episode.observations[:, -1, -1, ::12] % 128).argmax(axis=1)
        assert ball_rows.tolist() == list(range(7))
        assert (paddles[1:] == (paddles[:-1] + episode.actions - 1).clip(0, 6)).all()


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_the_minari_example_writes_the_whole_episodes(qfleet, address, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    Pipeline(preset_settings("CartPole-v1"), Path("run"), address).run_to(900).stop()
    dataset = runpy.run_path(ROOT / "examples" / "to_minari.py")["write"](Run("run"), "my/pole-v0")
    whole = [it for it in Run("run").transitions() if it.is_whole]
    assert dataset.total_episodes == len(whole) > 16
    np.testing.assert_array_equal(dataset[len(whole) - 1].observations, whole[-1].observations)


def test_the_optuna_example_stops_a_poor_trial_early(qfleet):
    objective = runpy.run_path(ROOT / "examples" / "with_optuna.py")["objective"]
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=99))
    fixed = {"steps": 10**9, "eval.every-steps": 500, "eval.episodes": 1, "episode-steps": 9}
    study.optimize(lambda trial: objective("grid4x3", fixed, trial), n_trials=1)
    [trial] = study.trials
    assert trial.state == optuna.trial.TrialState.PRUNED and trial.intermediate_values
    assert Run(trial.user_attrs["run"]).status().state == "stopped"
