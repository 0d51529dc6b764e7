"""Chooses the learner's device, and says why PyTorch cannot use an NVIDIA card that is there."""

import os
import re
import shlex
import subprocess
import sys
import warnings
from typing import NamedTuple

from qfleet.core import QfleetError

_INDEX = "https://download.pytorch.org/whl"


class Card(NamedTuple):
    name: str
    driver: int
    capability: float | None


class Build(NamedTuple):
    version: str
    least_driver: int
    least_capability: float
    beyond_capability: float


# By CUDA's major version, the newer first. PyTorch 2.14 is the last with a build for CUDA 12.
_BUILDS = {13: Build("2.16.0+cu132", 580, 7.5, 100), 12: Build("2.14.0+cu126", 525, 5.0, 10.0)}


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    devices, number = count_gpus(), int(wanted.partition(":")[2] or 0)
    if not devices and (card := _listed_card()):
        raise _refusal(card)
    if wanted == "auto" and not devices:
        return "cpu"
    if number >= devices:
        raise QfleetError(f"device = {wanted!r}: PyTorch sees {devices} CUDA devices here")
    _check_kernels(number)
    return "cuda" if wanted == "auto" else wanted


def count_gpus() -> int:
    import torch  # Slow, so not before the quicker checks.

    with warnings.catch_warnings(action="ignore"):  # A refusal says it better.
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _check_kernels(number: int) -> None:
    """PyTorch lists a card that it has no kernels for, and fails at the first."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        major, minor = torch.cuda.get_device_capability(number)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs within its own generation, and PTX on any later card.
    if targets and not any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in targets
    ):
        listed = _listed_card()
        driver = listed.driver if listed else _BUILDS[13].least_driver
        raise _refusal(Card(torch.cuda.get_device_name(number), driver, major + minor / 10))


def _listed_card() -> Card | None:
    """The first that the driver lists, unless the user or a scheduler has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip().lower() in ("", "-1", "nodevfiles"):
        return None
    # Drivers before 510 do not know the last field.
    for fields in "name,driver_version,compute_cap", "name,driver_version":
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            output = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
        if found := re.match(r"(.+?), (\d+)[\d.]*(?:, (\d+\.\d+))?", output):
            return Card(found[1], int(found[2]), float(found[3]) if found[3] else None)
    return None


def _refusal(card: Card) -> QfleetError:
    import torch

    cuda = torch.version.cuda
    installed = _BUILDS.get(int(cuda.partition(".")[0])) if cuda else None
    cause = _mismatch(card, installed) if installed else None
    if not cuda:
        cause = "it is built without CUDA"
    fitting = next((build for build in _BUILDS.values() if not _mismatch(card, build)), None)
    if cause and fitting:
        mend = (
            f"Install a build that can: {shlex.quote(sys.executable)} -m pip install "
            f"torch=={fitting.version} --index-url {_INDEX}/{fitting.version.partition('+')[2]}"
        )
    elif cause:
        mend = "No build fits this card with this driver; a newer driver may help"
    else:
        cause, mend = "CUDA does not start", "Check the driver and CUDA_VISIBLE_DEVICES"
    return QfleetError(
        f"PyTorch {torch.__version__} cannot use this machine's {card.name}: {cause}. {mend}\n"
        "To train on the CPU instead, give --device cpu"
    )


def _mismatch(card: Card, build: Build) -> str | None:
    capability = card.capability or build.least_capability
    if capability < build.least_capability:
        return (
            f"it needs compute capability {build.least_capability}, and the card has {capability}"
        )
    if capability >= build.beyond_capability:
        return f"it has no kernels for compute capability {capability}"
    if card.driver < build.least_driver:
        return f"it needs driver {build.least_driver} or later, and this one is {card.driver}"
    return None
