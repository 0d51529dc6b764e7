"""Stable-Baselines3's DQN on Pong. Arguments: seconds, threads, games. Prints its rates as JSON."""

import json
import sys
import time

import ale_py
import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

seconds, threads, games = map(int, sys.argv[1:])
torch.set_num_threads(threads)
gymnasium.register_envs(ale_py)
model = DQN(
    "CnnPolicy",
    VecFrameStack(make_atari_env("PongNoFrameskip-v4", games), 4),
    buffer_size=50_000,
    learning_starts=1000,
    batch_size=32,
    train_freq=max(1, 4 // games),
    gradient_steps=max(1, games // 4),
    exploration_initial_eps=0.1,
    exploration_final_eps=0.1,
    device="cpu",
)
model.learn(1120)
steps, updates, start = model.num_timesteps, model._n_updates, time.monotonic()
while (spent := time.monotonic() - start) < seconds:
    model.learn(160, reset_num_timesteps=False)
steps, samples = model.num_timesteps - steps, 32 * (model._n_updates - updates)
print(json.dumps({"steps": steps / spent, "samples": samples / spent}))
