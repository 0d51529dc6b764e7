import pytest

from qfleet.core import QfleetError
from qfleet.core.config import read_toml, to_settings

TOML = '# réglages\nenv = "pong"\nn_steps = 3\n\n[replay]\nmin-steps = "2k"\ncapacity = 1e5\n'


@pytest.mark.parametrize("written", ["1e6", "1_000_000", "1M", "1000k", 1e6, "0.001G"])
def test_counts_may_be_written_in_several_ways(written):
    assert to_settings({"env": "pong", "steps": written}).steps == 1_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "my.toml").write_text(TOML, encoding, newline="\r\n")
    expected = {"env": "pong", "n-steps": 3, "replay.min-steps": "2k", "replay.capacity": 1e5}
    assert read_toml(tmp_path / "my.toml") == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_refused_with_the_way_out(tmp_path, encoding):
    (tmp_path / "my.toml").write_text(TOML, encoding)
    with pytest.raises(QfleetError, match="save it as UTF-8"):
        read_toml(tmp_path / "my.toml")
