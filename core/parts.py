"""The built-in parts. A name in a setting stands for a `module:name`, as a user's own part does."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from .user_code import load_function

LOSSES = {
    "huber": "qfleet.learner.losses.td:huber_loss",
    "squared": "qfleet.learner.losses.td:squared_loss",
    "munchausen": "qfleet.learner.losses.munchausen:munchausen_loss",
}
REWARDS = {"counts": "qfleet.exploration.counts.pseudo_counts:PseudoCounts"}
IMAGE_TORSOS = {
    "small": "qfleet.agent.torsos:small",
    "pooled": "qfleet.agent.torsos:pooled",
    "nature": "qfleet.agent.torsos:nature",
    "impala": "qfleet.agent.impala:impala",
}
OTHER_TORSOS = {
    "mlp": "qfleet.agent.torsos:mlp",
    "linear": "qfleet.agent.torsos:identity",
    "table": "qfleet.agent.torsos:identity",
}
TORSOS = IMAGE_TORSOS | OTHER_TORSOS


def load_part(name: str, built_in: dict[str, str]) -> Callable[..., Any]:
    return resolve_name(built_in[name]) if name in built_in else load_function(name)
