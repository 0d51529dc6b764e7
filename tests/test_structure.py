import ast
import re
from pathlib import Path

import pytest

from qfleet.agent.config import FIXED_FOR_A_RUN, to_settings, to_values
from qfleet.agent.presets import PRESETS
from qfleet.agent.settings import all_fields

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "agent": set(),
    "envs": {"agent"},
    "replay": {"agent", "redis"},
    "learner": {"agent", "replay"},
    "actors": {"agent", "replay", "envs"},
    "deploy": {"agent", "replay", "envs", "learner", "actors", "ray"},
    "cli": {"agent", "replay", "envs", "learner", "actors", "deploy"},
}
CONTROLLED = {*MAY_IMPORT, "ray", "redis", "pickle", "cloudpickle"}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            yield node.module.split(".")[0]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    imported = {name for path in (ROOT / folder).glob("*.py") for name in imported_names(path)}
    assert imported
    assert imported & CONTROLLED <= MAY_IMPORT[folder]


def test_the_settings_reference_is_complete_and_current():
    def shown(value):
        return "-" if value is None else str(value).lower()

    rows = re.findall(
        r"^\| `([a-z.-]+)`( †)? \| (\S+) \| (\S*) ?\| (.*) \|$",
        (ROOT / "docs" / "settings.md").read_text(),
        re.MULTILINE,
    )
    quick, fleet = (
        to_values(to_settings(PRESETS[name] | {"env": "-", "preset": name})) for name in PRESETS
    )
    assert rows == [
        (
            key,
            " †" * (key in FIXED_FOR_A_RUN),
            shown(quick[key]),
            shown(fleet[key]) * (fleet[key] != quick[key]),
            field.metadata["description"],
        )
        for key, field in all_fields()
    ]
