import ast
import re
from pathlib import Path
from typing import get_args

import pytest

from qfleet.core.config import FIXED_FOR_A_RUN, to_settings, to_values
from qfleet.core.presets import PRESETS
from qfleet.core.settings import PresetName, all_fields

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "agent": set(),
    "envs": {"agent"},
    "replay": {"agent", "redis"},
    "learner": {"agent", "replay"},
    "actors": {"agent", "replay", "envs"},
    "deploy": {"agent", "replay", "envs", "learner", "actors", "ray"},
    "experiments": {"agent", "replay", "envs", "learner", "actors", "deploy"},
    "cli": {"agent", "replay", "envs", "learner", "actors", "deploy", "experiments"},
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


def shown(value):
    return "-" if value is None else str(value).lower()


def test_the_settings_reference_is_complete_and_current():
    rows = re.findall(
        r"^\| `([a-z.-]+)`( †)? \| (\S+) \| (.*) \|$",
        (ROOT / "docs" / "settings.md").read_text(),
        re.MULTILINE,
    )
    defaults = to_values(to_settings({"env": "-"}))
    assert rows == [
        (key, " †" * (key in FIXED_FOR_A_RUN), shown(defaults[key]), field.metadata["description"])
        for key, field in all_fields()
    ]


def test_the_presets_page_gives_every_presets_values():
    documented, names = {"quick": {}}, []
    for line in (ROOT / "docs" / "presets.md").read_text().splitlines():
        key, *cells = (cell.strip(" `") for cell in line.strip("|").split("|"))
        if key == "Setting":
            names = cells
        elif key in dict(all_fields()):
            for name, cell in zip(names, cells, strict=True):
                documented.setdefault(name, {}).update({key: cell} if cell else {})
    defaults = to_values(to_settings({}))
    assert set(get_args(PresetName)) == set(PRESETS)
    assert documented == {
        name: {key: shown(value) for key, value in values.items() if value != defaults[key]}
        for name, values in PRESETS.items()
    }
