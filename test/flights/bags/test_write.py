"""Writing a flight as a bag."""

import shutil
from dataclasses import replace

import pytest

from cmin_ros.errors import BadFrame, InputError
from cmin_ros.flights.bags.write import write_bag
from cmin_ros.flights.folder import Flight
from helpers.bags import assert_records_equal, read_bag_records, write_test_bag


def test_write_bag_preserves_unknown_values_and_shifts_negative_times(noise_flight, tmp_path):
    flight = Flight(shutil.copytree(noise_flight.path, tmp_path / "flight"))
    flight.shots[1].path.write_bytes(b"")
    columns = {"yaw_deg": None, "agl_m": None, "lat": None, "lon": None, "prior_lat": 1.0, "prior_lon": 2.0}
    flight.shots = [
        replace(record, time_s=-1 / record.time_s, row=record.row.model_copy(update=columns)) for record in flight.shots
    ]
    write_bag(flight, tmp_path / "bag")

    records = read_bag_records(tmp_path / "bag")
    frame = records[0].load()
    assert frame.time_s == 1
    assert not frame.has_heading
    assert frame.height_m is None
    assert records[0].truth is None
    assert [fix.longitude for record in records for fix, _ in record.gnss_fixes] == [2]
    with pytest.raises(BadFrame, match="empty"):
        records[1].load()


def test_write_bag_rejects_output_that_it_did_not_write(noise_flight, events, tmp_path):
    other_bag = write_test_bag(tmp_path / "other", events).parent
    for output_path in (noise_flight.path, noise_flight.shots[0].path, other_bag):
        with pytest.raises(InputError, match="not a bag that this command wrote"):
            write_bag(noise_flight, output_path)
    assert list(tmp_path.iterdir()) == [other_bag]


def test_write_bag_replaces_its_own_output_atomically(noise_flight, tmp_path):
    def interrupt_after_first(records):
        yield records[0]
        raise KeyboardInterrupt

    write_bag(noise_flight, tmp_path / "existing", "sqlite3")
    write_bag(noise_flight, tmp_path / "existing")
    for name in ("existing", "new"):
        with pytest.raises(KeyboardInterrupt):
            write_bag(noise_flight, tmp_path / name, progress=interrupt_after_first)
    assert [path.name for path in tmp_path.iterdir()] == ["existing"]
    assert_records_equal(read_bag_records(tmp_path / "existing"), noise_flight.shots)
