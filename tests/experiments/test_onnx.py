"""A policy as a PyTorch module, and as a graph that needs onnxruntime alone."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Text

from qfleet.agent import load_policy
from qfleet.agent.policy import Policy
from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.envs import registry
from qfleet.experiments.onnx_export import to_onnx
from tests.envs.test_gymnasium import Noise
from tests.helpers import CATCH, ROOT, Pipeline, preset_settings, small_settings

PARTS = Dict(
    camera=Box(0, 255, (32, 32, 3), np.uint8),
    map=Box(0, 5, (4, 4), np.uint8),
    order=Text(9),
    speed=Box(-1e-3, 1e3, (2,)),
    time=Box(1.7e9, 1.7e9 + 60, (1,), np.float64),
)


@pytest.mark.parametrize(
    ("env", "changes"),
    [("grid4x3", {}), ("pong", {}), ("CartPole-v1", {"network.atoms": 5}), ("catch", {})],
    ids=["a table", "Atari", "vectors and a distribution", "a Dict"],
)
def test_the_graph_gives_the_runs_values_and_names_no_path(
    qfleet, address, monkeypatch, env, changes
):
    monkeypatch.setitem(registry._OUR_ENVS, "catch", lambda: Noise(PARTS))
    brief = {"replay.min-steps": 64, "learner.batch-size": 16, "games": 1, "episode-steps": 40}
    settings = preset_settings(env, changes | brief | {"replay.ratio": 1})
    pipeline = Pipeline(settings, Path("run"), address).run_to(200).stop()
    assert main(["export", "run", "--out", "out", "--onnx", "--episodes", "1"]) == 0

    index, graph = pipeline.learner.ingest.index, Path("out/policy.onnx").read_bytes()
    draw = index.draw(64, np.random.default_rng(0))
    observations = pipeline.learner.loader.load(draw, np.zeros((64, 2), int)).observations.numpy()
    session, policy = onnxruntime.InferenceSession(graph), load_policy("run")
    for batch in observations, observations[:1]:
        [found] = session.run(None, {"observations": batch})
        np.testing.assert_allclose(found, policy.q_values(batch), atol=1e-4, rtol=0)
    assert np.ptp(policy.q_values(observations), axis=0).any()
    assert not any(bytes(Path(folder)) in graph for folder in (ROOT, sys.prefix, Path.cwd()))

    assert main(["export", "run", "--out", "out", "--episodes", "1"]) == 0
    assert not Path("out/policy.onnx").exists() and json.loads(Path("out/policy.json").read_text())


def test_a_graph_that_differs_from_the_policy_is_refused(monkeypatch):
    settings = preset_settings("grid4x3")
    policy = Policy(settings, registry.find_spaces(settings))
    monkeypatch.setattr(policy, "q_values", lambda states: np.full((len(states), 4), 0.001))
    with pytest.raises(QfleetError, match=r"off by 0\.001"):
        to_onnx(policy, np.arange(3))


def test_a_policy_is_a_module_whose_gradients_reach_the_pixels():
    policy, observations = (
        Policy(small_settings(), CATCH),
        CATCH.random_frames(8).reshape(2, 4, 84, 84),
    )
    pixels = torch.tensor(observations, dtype=torch.float32, requires_grad=True)
    (q := policy(pixels)).sum().backward()
    np.testing.assert_allclose(q.detach(), policy.q_values(observations), atol=1e-5)
    assert pixels.grad.any()
