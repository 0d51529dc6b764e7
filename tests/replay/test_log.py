import numpy as np

from qfleet.replay.log import Record, SegmentLog


def write(folder, serials, **options):
    log = SegmentLog(folder, **options)
    for serial in serials:
        log.append(Record(serial, 10 * serial, 0.5, np.full(3, serial), bytes([serial]) * 100))
    log.close()
    return log


def serials(log):
    return [record.serial for record in log.records()]


def test_records_come_back_in_order_across_files(tmp_path):
    log = write(tmp_path, range(10), file_bytes=300)
    assert serials(log) == list(range(10))
    *_, last = log.records()
    assert (last.steps, last.seconds, last.encoded_segment) == (90, 0.5, bytes([9]) * 100)
    assert last.bonuses.tolist() == [9, 9, 9]


def test_pruning_keeps_all_that_is_needed(tmp_path):
    log = write(tmp_path, range(10), file_bytes=300)
    log.prune(oldest_needed_serial=5)
    assert serials(log) == list(range(3, 10))


def test_a_torn_record_is_dropped_and_the_log_goes_on(tmp_path, caplog):
    write(tmp_path, range(3))
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-20])
    assert serials(write(tmp_path, range(2, 5))) == list(range(5))
    assert "cut short" in caplog.text


def test_a_damaged_record_costs_only_itself(tmp_path, caplog):
    log = write(tmp_path, range(3))
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(bytes([1]) * 100, bytes([7]) * 100))
    assert serials(log) == [0, 2]
    assert "damaged" in caplog.text
