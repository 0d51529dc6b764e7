"""Recipes, as changes to the defaults in `settings.py`. None is for one game.

`docs/presets.md` says where those named for a paper depart from it.
"""

type Preset = dict[str, object]

# Q-learning with a replay, and none of what came later.
_PLAIN: Preset = {
    "n-steps": 1,
    "network.dueling": False,
    "network.normalize": False,
    "learner.double": False,
    "learner.final-learning-rate-share": 1.0,
    "learner.max-gradient-norm": 0.0,
    "learner.shift-pixels": 0,
    "learner.average-updates": 1,
    "replay.priority-exponent": 0.0,
    "bonus.beta": 0.0,
}

# Where rewards are not clipped, the Huber loss and priorities that are only partly corrected would
# each learn something other than the mean return. Any preset gets these there.
EXPECTED_RETURNS: Preset = {
    "clip-rewards": False,
    "network.scale-values": True,
    "learner.loss": "squared",
    "replay.importance-exponent": 1.0,
}

# Short episodes and networks too small to gain from a GPU.
_SMALL_TASK: Preset = {
    "device": "cpu",
    "clip-rewards": False,
    "games": 8,
    "refresh-steps": 256,
    "learner.threads": 1,
    "replay.min-steps": 1_000,
    "replay.segment-steps": 32,
    "eval.every-steps": 20_000,
    "eval.episodes": 10,
    "eval.epsilon": 0.0,
}

_CLASSIC: Preset = {
    **_PLAIN,
    **_SMALL_TASK,
    "learner.loss": "squared",
    "learner.optimizer": "sgd",
    "learner.target-sync-updates": 0,
}

_TABULAR: Preset = {
    **_CLASSIC,
    "steps": 200_000,
    "epsilon.end": 0.2,
    "epsilon.anneal-steps": 50_000,
    "network.torso": "table",
    "learner.batch-size": 1024,
    "learner.learning-rate": 0.5,
    "learner.decay-visits": 4,
    "replay.ratio": 16.0,
}

# Mnih et al. 2015, Human-level control through deep reinforcement learning.
_NATURE: Preset = {
    **_PLAIN,
    "steps": 50_000_000,
    "refresh-steps": 400,
    "epsilon.end": 0.1,
    "epsilon.anneal-steps": 1_000_000,
    "network.torso": "nature",
    "network.mixed-precision": True,
    "learner.batch-size": 32,
    "learner.optimizer": "rmsprop",
    "learner.learning-rate": 2.5e-4,
    "learner.target-sync-updates": 2_500,
    "learner.publish-updates": 50,
    "replay.capacity": 1_000_000,
    "replay.min-steps": 50_000,
    "replay.ratio": 8.0,
    "eval.every-steps": 250_000,
    "eval.episodes": 10,
    "eval.epsilon": 0.05,
}

# For Atari. `docs/architecture.md` has the reasons.
_QUICK: Preset = {
    "life-is-terminal": True,
    "games": 8,
    "epsilon.anneal-steps": 5_000,
    "horizon.first-n-steps": 8,
    "horizon.first-gamma": 0.97,
    "network.torso": "pooled",
    "network.background": True,
    "network.bins": 41,
    "network.scale-values": True,
    "learner.learning-rate": 1.2e-3,
    "learner.final-learning-rate-share": 0.25,
    "learner.target-sync-updates": 40,
    "replay.min-steps": 2_000,
    "bonus.patience-steps": 2_000,
}

_MLP: Preset = {
    **EXPECTED_RETURNS,
    **_SMALL_TASK,
    "steps": 300_000,
    "epsilon.end": 0.05,
    "epsilon.anneal-steps": 20_000,
    "network.torso": "mlp",
    "learner.batch-size": 256,
    "learner.learning-rate": 1e-3,
    "learner.final-learning-rate-share": 0.1,
    "learner.decay-steps": 300_000,
    "learner.shift-pixels": 0,
    "learner.target-sync-updates": 30,
    "replay.ratio": 16.0,
}

PRESETS: dict[str, Preset] = {
    "quick": _QUICK,
    "fleet": {
        "steps": 50_000_000,
        "games": 128,
        "refresh-steps": 400,
        "epsilon.schedule": "ladder",
        "network.torso": "nature",
        "network.mixed-precision": True,
        "learner.batch-size": 512,
        "learner.optimizer": "adam",
        "learner.learning-rate": 2.5e-4,
        "learner.final-learning-rate-share": 0.25,
        "learner.decay-steps": 50_000_000,
        "learner.target-sync-updates": 500,
        "learner.publish-updates": 50,
        "replay.capacity": 2_000_000,
        "replay.min-steps": 50_000,
        "replay.ratio": 8.0,
        "eval.every-steps": 1_000_000,
        "eval.episodes": 10,
    },
    "pixels": {**EXPECTED_RETURNS, "eval.epsilon": 0.0},
    "boards": {
        **_MLP,
        "steps": 1_000_000,
        "network.torso": "small",
        "learner.decay-steps": 1_000_000,
        "replay.ratio": 8.0,
        "eval.every-steps": 50_000,
    },
    "mlp": _MLP,
    "tabular": _TABULAR,
    "td0": {**_TABULAR, "policy": "best"},
    "linear": {
        **_CLASSIC,
        "steps": 50_000,
        "epsilon.end": 0.1,
        "epsilon.anneal-steps": 10_000,
        "network.torso": "linear",
        "learner.batch-size": 32,
        "learner.learning-rate": 0.004,
        "learner.final-learning-rate-share": 0.02,
        "learner.decay-steps": 50_000,
    },
    "nature": _NATURE,
    # Horgan et al. 2018, Distributed prioritized experience replay.
    "apex": {
        **_NATURE,
        "games": 360,
        "refresh-steps": 100,
        "n-steps": 3,
        "epsilon.schedule": "ladder",
        "network.dueling": True,
        "learner.batch-size": 512,
        "learner.double": True,
        "learner.loss": "squared",
        "learner.learning-rate": 6.25e-5,
        "learner.optimizer-epsilon": 1.5e-7,
        "learner.max-gradient-norm": 40.0,
        "replay.capacity": 2_000_000,
        "replay.ratio": 0.8,
        "replay.priority-exponent": 0.6,
        "replay.importance-exponent": 0.4,
        "eval.every-steps": 1_000_000,
        "eval.epsilon": 0.001,
    },
    # Hessel et al. 2018, Rainbow: combining improvements in deep reinforcement learning.
    "rainbow": {
        **_NATURE,
        "n-steps": 3,
        "epsilon.end": 0.0,
        "epsilon.anneal-steps": 1,
        "network.dueling": True,
        "network.noisy": True,
        "network.atoms": 51,
        "learner.double": True,
        "learner.optimizer": "adam",
        "learner.learning-rate": 6.25e-5,
        "learner.optimizer-epsilon": 1.5e-4,
        "learner.target-sync-updates": 2_000,
        "replay.min-steps": 20_000,
        "replay.priority-exponent": 0.5,
        "replay.importance-exponent": 0.4,
        "replay.importance-anneal-steps": 50_000_000,
        "eval.epsilon": 0.001,
    },
    # Clark et al. 2024, Beyond the Rainbow.
    "btr": {
        **_NATURE,
        "games": 64,
        "gamma": 0.997,
        "n-steps": 3,
        "epsilon.end": 0.01,
        "epsilon.anneal-steps": 2_000_000,
        "network.torso": "impala",
        "network.dueling": True,
        "network.noisy": True,
        "network.quantiles": 8,
        "learner.batch-size": 256,
        "learner.optimizer": "adam",
        "learner.learning-rate": 1e-4,
        "learner.optimizer-epsilon": 1.95e-5,
        "learner.loss": "munchausen",
        "learner.max-gradient-norm": 10.0,
        "learner.target-sync-updates": 500,
        "replay.min-steps": 200_000,
        "replay.ratio": 4.0,
        "replay.priority-exponent": 0.2,
        "replay.importance-exponent": 0.2,
        "eval.epsilon": 0.01,
    },
    # Bellemare et al. 2016, Unifying count-based exploration and intrinsic motivation.
    "dqn-cts": {
        **_NATURE,
        "learner.double": True,
        "learner.monte-carlo-share": 0.1,
        "bonus.beta": 0.05,
        "bonus.head": "shared",
    },
}


def default_actors(preset: str, cores: int) -> int:
    """Most learners keep up with few actors and need the other cores; large batches want all."""
    wants_all = preset in ("fleet", "apex", "btr")
    return max(1, min(cores - 3, 32) if wants_all else min(cores // 4, 4))
