import pytest

from qfleet.core import QfleetError
from qfleet.deploy.restarts import Strikes


def test_errors_and_deaths_end_a_run_only_with_no_progress_between_them():
    strikes = Strikes("actor 0")
    for progress in range(100):
        strikes.died("killed", progress)
    with pytest.raises(QfleetError, match="10 times with no progress"):
        for _ in range(9):
            strikes.died("killed", 99)
    for progress in [*range(100), 99]:
        strikes.raised("Traceback\nValueError", progress)
    with pytest.raises(QfleetError, match="Traceback\nValueError"):
        strikes.raised("Traceback\nValueError", 99)
