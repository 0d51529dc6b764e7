"""Recipes, each one for all games, as changes to the defaults in `settings.py`."""

PRESETS: dict[str, dict[str, object]] = {
    "quick": {},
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
}


def default_actors(preset: str, cores: int) -> int:
    """A CPU learner keeps up with few actors and needs the other cores; a GPU learner wants all."""
    return max(1, min(cores // 4, 4) if preset == "quick" else min(cores - 3, 32))
