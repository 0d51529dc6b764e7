import re
import subprocess
import sys
import tomllib
from pathlib import Path

from qfleet.core.config import FIXED_FOR_A_RUN, to_settings, to_values
from qfleet.core.presets import PRESETS
from qfleet.core.settings import all_fields
from tests.helpers import ROOT


def test_imports_keep_their_contracts(tmp_path):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    command += ["--config", ROOT / "pyproject.toml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_package_is_installed_and_under_contract_and_none_is_crowded():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    tops = {path.parent for path in ROOT.glob("*/__init__.py")} - {ROOT / "tests"}
    folders = {path.parent for top in tops for path in top.rglob("*.py")}
    names = {".".join(["qfleet", *folder.relative_to(ROOT).parts]) for folder in folders}
    assert set(tools["setuptools"]["packages"]) == names
    assert set(tools["importlinter"]["root_packages"]) == {f"qfleet.{top.name}" for top in tops}
    assert max(len(list(folder.glob("[a-z]*.py"))) for folder in folders) <= 16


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
    documented, names = {}, []
    for line in (ROOT / "docs" / "presets.md").read_text().splitlines():
        key, *cells = (cell.strip(" `") for cell in line.strip("|").split("|"))
        if key == "Setting":
            names = cells
        elif key in dict(all_fields()):
            for name, cell in zip(names, cells, strict=True):
                documented.setdefault(name, {}).update({key: cell} if cell else {})
    defaults = to_values(to_settings({}))
    assert documented == {
        name: {key: shown(value) for key, value in values.items() if value != defaults[key]}
        for name, values in PRESETS.items()
    }
