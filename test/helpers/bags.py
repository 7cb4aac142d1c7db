"""Writing test bags in every supported format, and reading them back."""

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores

from cmin_ros.cli.options import parse_node_settings
from cmin_ros.flights.bags.flight import BagFlight
from cmin_ros.flights.bags.storage import Bag, get_cached_typestore
from cmin_ros.flights.bags.write import make_message, make_record_messages

ROS1_FORMATS = ["ros1", "ros1-lz4"]
ROS2_FORMATS = ["mcap", "mcap-zstd", "db3", "db3-message", "db3-file"]


def make_flight_events(flight):
    """Return the (recording time, topic, message) of each message of `flight`, with all times offset by 1 s."""
    return [
        (record.time_s + 1 + index * 1e-4, topic, message)
        for record in flight.shots
        for index, (topic, message) in enumerate(make_record_messages(record, round((record.time_s + 1) * 1e9)).items())
    ]


def repeat_events(events, count):
    """Repeat `events` every 10 s of recording time, with unchanged stamps."""
    return [(time_s + 10 * index, topic, message) for index in range(count) for time_s, topic, message in events]


def make_tf_message(time_s, parent_frame_id, child_frame_id, rotation):
    stamp = make_message("builtin_interfaces/Time", *divmod(round(time_s * 1e9), 10**9))
    header = make_message("std_msgs/Header", stamp, parent_frame_id)
    transform = make_message(
        "geometry_msgs/Transform",
        make_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0),
        make_message("geometry_msgs/Quaternion", *rotation.as_quat()),
    )
    stamped = make_message("geometry_msgs/TransformStamped", header, child_frame_id, transform)
    return make_message("tf2_msgs/TFMessage", [stamped])


def write_test_bag(path, events, bag_format="mcap"):
    """Write `events` as a bag at `path`, and return the path of its storage file."""
    is_ros1 = bag_format in ROS1_FORMATS
    if is_ros1:
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        if bag_format == "ros1-lz4":
            writer.set_compression(writer.CompressionFormat.LZ4)
    else:
        storage = rosbag2.StoragePlugin.SQLITE3 if bag_format.startswith("db3") else rosbag2.StoragePlugin.MCAP
        writer = rosbag2.Writer(path, version=9, storage_plugin=storage)
        if mode := bag_format.partition("-")[2].replace("zstd", "storage"):
            writer.set_compression(rosbag2.CompressionMode[mode.upper()], rosbag2.CompressionFormat.ZSTD)
    connections, typestore = {}, get_cached_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    with writer:
        for time_s, topic, message in sorted(events, key=lambda event: event[0]):
            message_type = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(f"/{topic}", message_type, typestore=typestore)
            data = get_cached_typestore(Stores.ROS2_JAZZY).serialize_cdr(message, message_type)
            if message_type.endswith("Range"):
                data = data[:-4]  # Humble's Range has no variance field
            if is_ros1:
                data = get_cached_typestore(Stores.ROS2_HUMBLE).cdr_to_ros1(data, message_type)
            writer.write(connections[topic], round(time_s * 1e9), data)
    return path if is_ros1 else next(path.glob(f"{path.name}.*"))


def read_bag_records(path, *setting_overrides, **options):
    settings = parse_node_settings(list(setting_overrides), None)
    with Bag(path) as bag:
        return list(BagFlight(bag, settings.camera, settings.inputs, **options).shots)


def assert_records_equal(records, expected_records):
    for record, expected_record in zip(records, expected_records, strict=True):
        frame, expected_frame = record.load(), expected_record.load()
        assert np.array_equal(frame.image, expected_frame.image)
        assert frame.attitude.approx_equal(expected_frame.attitude, atol=1e-5)
        assert frame.camera == expected_frame.camera
        assert frame.height_m == expected_frame.height_m
        assert tuple(record.truth) == pytest.approx(tuple(expected_record.truth))
