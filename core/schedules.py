"""Values that change over a run. Each is a function of saved counters, so a resume carries on."""

from functools import cache

import numpy as np

from .settings import SCORE, LearnerSettings, ReplaySettings, Settings
from .spaces import Array


def epsilons(settings: Settings, steps: int, fleet_envs: int) -> Array:
    """The chance of a random action in each environment of the fleet."""
    epsilon = settings.epsilon
    if epsilon.schedule == "ladder":
        return _ladder(fleet_envs)
    progress = (steps - settings.replay.min_steps) / epsilon.anneal_steps
    return np.full(fleet_envs, _linear(epsilon.start, epsilon.end, progress))


def horizon(settings: Settings, steps: int) -> tuple[int, Array]:
    """The n, and each head's discount, of the returns that are played at this step.

    Long returns under a short discount learn fast, and short ones under a long discount get
    further. As in Schwarzer et al. 2023, n and 1 - gamma each move at a steady rate of growth.
    """
    first, gammas = settings.horizon, np.array(settings.gammas)
    progress = min(1, steps / first.anneal_steps)
    if first.first_gamma is not None and progress < 1:
        gammas[SCORE] = 1 - _geometric(1 - first.first_gamma, 1 - settings.gamma, progress)
    return round(_geometric(settings.first_n_steps, settings.n_steps, progress)), gammas


def learning_rate(settings: LearnerSettings, steps: int) -> float:
    share = _linear(1, settings.final_learning_rate_share, steps / settings.decay_steps)
    return settings.learning_rate * share


def scheduled_scalars(settings: Settings, steps: int) -> dict[str, float]:
    return {
        "charts/epsilon": float(epsilons(settings, steps, settings.games).mean()),
        "charts/learning_rate": learning_rate(settings.learner, steps),
    }


def importance_exponent(settings: ReplaySettings, steps: int) -> float:
    anneal_steps = settings.importance_anneal_steps
    return _linear(settings.importance_exponent, 1, steps / anneal_steps if anneal_steps else 0)


def random_shifts(settings: LearnerSettings, steps: int, rng: np.random.Generator) -> Array:
    """A (down, right) shift for each input of a batch (Kostrikov et al. 2021).

    While data is scarce, shifts carry what is learned at one spot to those nearby. They also blur
    exact positions, so they fade out.
    """
    most, size = settings.shift_pixels, settings.batch_size
    is_shifted = rng.random((size, 1)) < _linear(1, 0, steps / settings.shift_steps)
    return is_shifted * rng.integers(-most, most, size=(size, 2), endpoint=True)


@cache
def _ladder(envs: int) -> Array:
    ladder: Array = 0.4 ** np.linspace(1, 8, envs)
    return ladder


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * min(max(progress, 0), 1)


def _geometric(start: float, end: float, progress: float) -> float:
    return float(start ** (1 - progress) * end**progress)
