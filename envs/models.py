"""An environment's transition probabilities, and value iteration on them."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from qfleet.core import Array, QfleetError

_TOLERANCE = 1e-10
_MOST_SWEEPS = 100_000
# Any other may change what the table says.
_NEUTRAL_WRAPPERS = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker


class Model(NamedTuple):
    """After the two sizes, each array has an entry for every outcome of every state and action."""

    num_states: int
    num_actions: int
    states: Array
    actions: Array
    probabilities: Array
    next_states: Array
    rewards: Array
    terminated: Array


def known_model(env: gymnasium.Env[Any, Any]) -> Model:
    """From `P[state][action]`, the list of outcomes that Gymnasium's toy environments have."""
    while isinstance(env, _NEUTRAL_WRAPPERS):
        env = env.env
    if isinstance(env, gymnasium.Wrapper):
        raise QfleetError(f"there is no known model under the wrapper {type(env).__name__}")
    table: Any = getattr(env, "P", None)
    try:
        outcomes = [
            (state, action, *outcome)
            for state in range(len(table))
            for action in range(len(table[state]))
            for outcome in table[state][action]
        ]
        return Model(len(table), len(table[0]), *map(np.array, zip(*outcomes, strict=True)))
    except (TypeError, LookupError, ValueError):
        raise QfleetError(
            "this environment has no known model: a table P[state][action] of lists of "
            "(probability, next state, reward, terminated), as in FrozenLake"
        ) from None


def value_iteration(model: Model, gamma: float) -> Array:
    """Q(s, a) = sum of P(s' | s, a) (r + gamma max Q(s', a')), or -inf where a was never tried."""
    entries = model.states * model.num_actions + model.actions
    shape = model.num_states, model.num_actions
    is_tried = np.bincount(entries, minlength=np.prod(shape)).reshape(shape) > 0
    discounts = np.where(model.terminated, 0, gamma)
    values = np.zeros(model.num_states)
    for _ in range(_MOST_SWEEPS):
        outcomes = model.probabilities * (model.rewards + discounts * values[model.next_states])
        q = np.where(
            is_tried, np.bincount(entries, outcomes, is_tried.size).reshape(shape), -np.inf
        )
        earlier, values = values, np.where(is_tried.any(axis=1), q.max(axis=1), 0)
        if np.abs(values - earlier).max() <= _TOLERANCE * max(1, np.abs(values).max()):
            return q
    raise QfleetError(f"the values do not settle with gamma = {gamma}; choose a lower one")
