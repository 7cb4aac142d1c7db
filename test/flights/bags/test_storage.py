"""Opening and streaming bags of each storage format."""

import tracemalloc

import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.bags.flight import BagFlight
from cmin_ros.flights.bags.storage import Bag
from cmin_ros.sensors.settings import CameraSettings, InputSettings
from helpers.bags import (
    ROS1_FORMATS,
    ROS2_FORMATS,
    assert_records_equal,
    read_bag_records,
    repeat_events,
    write_test_bag,
)


@pytest.mark.parametrize("bag_format", ROS2_FORMATS + ROS1_FORMATS)
def test_bag_reads_each_format_from_file_and_directory(noise_flight, events, tmp_path, bag_format):
    file = write_test_bag(tmp_path / "bag", events, bag_format)
    assert_records_equal(read_bag_records(file), noise_flight.shots)
    assert_records_equal(read_bag_records(file.parent), noise_flight.shots)


def test_bag_reads_indexed_ros1_file_with_active_suffix(noise_flight, events, tmp_path):
    file = write_test_bag(tmp_path / "bag", events, "ros1").rename(tmp_path / "flight.bag.active")
    assert_records_equal(read_bag_records(file), noise_flight.shots)


def test_bag_stops_reading_at_corrupt_chunk(noise_flight, events, tmp_path, caplog):
    file = write_test_bag(tmp_path / "bag", events, "mcap-zstd")
    data = file.read_bytes()
    offset = len(data) * 7 // 10
    file.write_bytes(data[:offset] + bytes(200_000) + data[offset + 200_000 :])
    assert_records_equal(read_bag_records(file), noise_flight.shots[:5])
    assert "Only the messages before the error" in caplog.text


@pytest.mark.parametrize("name", ["x.mcap", "x.db3", "x.bag"])
@pytest.mark.parametrize("data", [b"", b"not a bag" * 99], ids=["empty", "text"])
def test_bag_rejects_invalid_file(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="no readable message"):
        Bag(tmp_path / name)


@pytest.fixture
def split_bag(events, tmp_path):
    (directory := tmp_path / "split").mkdir()
    for number, file_events in ((9, events[:20]), (10, events[20:])):
        write_test_bag(tmp_path / str(number), file_events).rename(directory / f"bag_{number}.mcap")
    return directory


def test_bag_reads_split_files_in_numeric_order(noise_flight, split_bag):
    assert_records_equal(read_bag_records(split_bag), noise_flight.shots)


def test_bag_warns_about_missing_split_file(split_bag):
    (split_bag / "metadata.yaml").write_text("relative_file_paths:\n- bag_9.mcap\n- bag_10.mcap\n- bag_11.mcap\n")
    with Bag(split_bag) as bag:
        assert [warning.rpartition(": ")[2] for warning in bag.warnings] == ["it lacks bag_11.mcap."]


@pytest.mark.parametrize("bag_format", ["mcap", "db3", "ros1"])
def test_bag_memory_does_not_grow_with_image_count(events, tmp_path, bag_format):
    file = write_test_bag(tmp_path / "bag", repeat_events(events, 25), bag_format)
    tracemalloc.start()
    with Bag(file) as bag:
        records = BagFlight(bag, CameraSettings(), InputSettings()).shots
        total_bytes = sum(record.load().image.nbytes for record in records)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total_bytes == 200 * 240 * 320 * 3
    assert peak_bytes < total_bytes / 4
