"""`qfleet values` and `solve`: what a run has learned, and the exact answer."""

import argparse
import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.table import Table
from rich.text import Text

from qfleet.core import Array, QfleetError
from qfleet.core.checkpoints import saved_spaces
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.plan.recipe import settle
from qfleet.envs.actions import action_list
from qfleet.envs.adapter import Env
from qfleet.envs.models import known_model, value_iteration
from qfleet.envs.observations.states import Numbering, count_states
from qfleet.envs.pictures import layout_of, observations_of, picture_of
from qfleet.envs.registry import is_atari, make_adapter, make_env
from qfleet.experiments.exact import estimated_model

from .display import console


def values(options: argparse.Namespace) -> int:
    if not show_learned(options.run, options.json):
        raise QfleetError("values are shown for grid worlds, listed states and linear weights only")
    return 0


def solve(options: argparse.Namespace) -> int:
    folder = RunFolder(options.run) if options.run else None
    given = {key: getattr(options, key) for key in ("env", "gamma") if getattr(options, key)}
    settings = settle(given | options.env_options, folder.read_settings() if folder else None)
    if is_atari(settings.env):
        raise QfleetError(f"value iteration needs discrete states, and {settings.env} has images")
    with closing(make_env(settings)) as env:
        model = estimated_model(folder, saved_spaces(folder)) if folder else known_model(env)
        q = value_iteration(model, settings.gamma)
        _show_states(q, env, options.json)
    return 0


def show_learned(run: Path, as_json: bool = False, only_if_brief: bool = False) -> bool:
    """False if the run has learned nothing that can be shown."""
    settings = RunFolder(run).read_settings()
    if is_atari(settings.env):
        return False
    with closing(make_adapter(settings)) as adapter:
        layout, spaces = layout_of(adapter.env), adapter.spaces
        observations = observations_of(adapter, layout) if layout else np.arange(spaces.size)
    has_weights = settings.network.is_linear and not spaces.table_rows
    if not (layout or has_weights or (spaces.kind == "discrete" and not only_if_brief)):
        return False
    from qfleet.agent.policy import load_policy

    policy = load_policy(run)
    policy.check_spaces(replace(spaces, has_masks=policy.spaces.has_masks))
    if has_weights and not layout:
        weights = policy.network.output.state_dict()
        _show_weights({name: tensor.numpy() for name, tensor in weights.items()}, as_json)
        return True
    q = policy.q_values(observations)
    if settings.network.is_table:
        is_untried = policy.network.visits.numpy() == 0
        q[is_untried if policy.spaces.has_masks else is_untried.all(axis=1)] = -np.inf
    _show_states(q, adapter.env, as_json)
    return True


def _show_weights(weights: dict[str, Array], as_json: bool) -> None:
    if as_json:
        print(json.dumps({name: array.tolist() for name, array in weights.items()}))
    else:
        for name, array in weights.items():
            console.print(f"{name}: {array.astype(float).round(3).squeeze()}")


def _show_states(q: Array, env: Env, as_json: bool) -> None:
    """`q` has a row for each state, and -inf where nothing is known."""
    layout, numbering = layout_of(env), Numbering(env.observation_space)
    is_known = np.isfinite(q).any(axis=1) & (layout is None or np.ravel(layout.labels) == "")
    states = np.flatnonzero(is_known).tolist()
    # A fixed policy has the one action 0, and a simple table's rows may stand for many states.
    actions = np.array(action_list(env.action_space) if q.shape[1] > 1 else [0])
    is_listed = count_states(env.observation_space) == len(q)
    columns = {
        "states": list(map(numbering.own, states)) if is_listed else states,
        "values": q[states].max(axis=1).tolist(),
        "actions": actions[q[states].argmax(axis=1)].tolist(),
    }
    if as_json:
        print(json.dumps(columns))
    elif layout:
        table = Table.grid()
        for row in picture_of(layout, q):
            table.add_row(
                *(
                    Text(f"{text:>7} {arrow:1} ", f"black on rgb{colour}".replace(", ", ","))
                    for text, arrow, colour in row
                )
            )
        console.print(table, width=10_000)
    else:
        console.print("  state     value  action")
        for state, value, action in zip(*columns.values(), strict=True):
            console.print(f"{state!s:>7}{value:10.3f} {action!s:>7}")
