"""RLlib's DQN on Pong. Arguments: seconds, threads, remote runners. Prints its rates as JSON."""

import json
import sys
import time

import gymnasium
import ray
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.tune import register_env


def pong(_: object) -> gymnasium.Env:
    game = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    return wrap_atari_for_new_api_stack(game, dim=84, framestack=4)


seconds, threads, runners = map(int, sys.argv[1:])
ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=10**9)
register_env("pong", pong)
nature_network = DefaultModelConfig(
    conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
    conv_activation="relu",
    head_fcnet_hiddens=[512],
)
algorithm = (
    DQNConfig()
    .environment("pong", clip_rewards=True)
    .env_runners(num_env_runners=runners, rollout_fragment_length=64)
    .training(
        train_batch_size_per_learner=32,
        training_intensity=8,
        num_steps_sampled_before_learning_starts=1000,
        target_network_update_freq=10_000,
        epsilon=0.1,
        dueling=False,
        double_q=True,
        replay_buffer_config={"type": "PrioritizedEpisodeReplayBuffer", "capacity": 50_000},
    )
    .rl_module(model_config=nature_network)
    .reporting(min_time_s_per_iteration=2, min_sample_timesteps_per_iteration=0)
    .build_algo()
)
torch.set_num_threads(threads)


def train() -> tuple[float, float]:
    """The lifetime counts of steps played and samples trained."""
    result = algorithm.train()
    learned = result.get("learners", {}).get("default_policy", {})
    samples = learned.get("num_module_steps_trained_lifetime", 0)
    return result["env_runners"]["num_env_steps_sampled_lifetime"], samples


while not (before := train())[1]:
    pass
start = time.monotonic()
while (spent := time.monotonic() - start) < seconds:
    after = train()
steps, samples = (float(now - then) / spent for then, now in zip(before, after, strict=True))
algorithm.stop()
print(json.dumps({"steps": steps, "samples": samples}))
