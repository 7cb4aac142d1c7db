"""Reading a bag as a flight: synchronization, tf, intrinsics and GNSS."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cmin_ros.cli.options import parse_node_settings
from cmin_ros.errors import InputError
from cmin_ros.flights.bags.flight import BagFlight
from cmin_ros.flights.bags.storage import Bag
from cmin_ros.geometry.attitude import make_gimbal_attitude, make_mount_attitude
from cmin_ros.sensors.settings import CameraSettings, InputSettings
from helpers.bags import assert_records_equal, make_tf_message, read_bag_records, write_test_bag

GIMBAL_TO_OPTICAL = make_mount_attitude(0, -70, 0)


def make_yaw_rotation(degrees):
    return Rotation.from_euler("z", degrees, degrees=True)


@pytest.fixture
def late_sensor_bag(events, tmp_path):
    """A bag in which every message but the image is recorded 0.1 s late."""
    delayed = [(time_s + 0.1 * (topic != "camera/image_raw"), topic, message) for time_s, topic, message in events]
    return write_test_bag(tmp_path / "bag", delayed)


def test_bag_flight_waits_for_late_sensors(noise_flight, late_sensor_bag):
    assert_records_equal(read_bag_records(late_sensor_bag), noise_flight.shots)


def test_bag_flight_subtracts_camera_delay(late_sensor_bag):
    record = read_bag_records(late_sensor_bag, "inputs.camera_delay_s=0.5", "inputs.attitude_max_age_s=1")[3]
    assert record.time_s == pytest.approx(4.5)
    assert record.load().height_m == pytest.approx(102.5)
    assert record.truth == pytest.approx((47, 10.5))
    assert record.attitude.approx_equal(make_gimbal_attitude(25, -80, 0), atol=1e-6)


def test_topic_series_interpolates_at_any_stamp(events, tmp_path):
    with Bag(write_test_bag(tmp_path / "bag", events)) as bag:
        recording = BagFlight(bag, CameraSettings(), InputSettings(attitude_max_age_s=1))
        assert recording.truth_series.get_value_at(2.25)[:2] == pytest.approx((47, 8.25))
        assert recording.truth_series.get_value_at(9.5) is None
        assert recording.gnss_series.get_value_at(3) is None
        body_attitude = Rotation.from_quat(recording.attitude_series.get_value_at(2.5))
    assert (body_attitude * make_mount_attitude(0, -90, 0)).approx_equal(make_gimbal_attitude(5, -80, 0), atol=1e-6)


@pytest.fixture
def gimbal_bag(events, tmp_path):
    """A bag whose gimbal pans at 10 deg/s. Its tf ends at 6 s, and its static transforms are recorded at 5 s."""
    tf_events = [
        (5, "tf_static", make_tf_message(5, "/gimbal", "camera_optical", GIMBAL_TO_OPTICAL)),
        (5.1, "tf_static", make_tf_message(5, "airframe", "base_link", make_yaw_rotation(5))),
        *(
            (time_s, "tf", make_tf_message(time_s, "airframe", "gimbal", make_yaw_rotation(10 * time_s)))
            for time_s in np.arange(1.05, 6, 0.1)
        ),
    ]
    return write_test_bag(tmp_path / "bag", events + tf_events)


def test_bag_flight_reads_mount_from_tf(gimbal_bag):
    for record in read_bag_records(gimbal_bag)[:4]:
        assert record.mount.approx_equal(make_yaw_rotation(10 * record.time_s - 5) * GIMBAL_TO_OPTICAL, atol=1e-6)


def test_bag_flight_has_no_attitude_when_tf_is_stale(gimbal_bag):
    assert read_bag_records(gimbal_bag)[-1].attitude is None


def test_bag_flight_ignores_tf_with_fixed_mount(gimbal_bag):
    records = read_bag_records(gimbal_bag, "camera.mount=fixed", "camera.mount_deg=[0, -80, 0]")
    assert records[0].mount.approx_equal(make_mount_attitude(0, -80, 0))


def test_bag_flight_without_camera_info_uses_calibration_from_parameter_file(noise_flight, events, tmp_path):
    file = write_test_bag(tmp_path / "bag", [event for event in events if event[1] != "camera/camera_info"])
    with pytest.raises(InputError, match="no CameraInfo"):
        read_bag_records(file)
    (parameter_file := tmp_path / "params.yaml").write_text(
        f"/**:\n  ros__parameters:\n    camera: {{calibration: {noise_flight.path / 'camera.yaml'}}}\n"
        "    errors.map_m: 2\n"
        "drone:\n  cmin_localizer:\n    ros__parameters:\n      inputs.height_offset_m: 7\n"
        "other:\n  ros__parameters:\n    inputs.height_offset_m: 9\n"
    )
    settings = parse_node_settings(["errors.map_m=3"], parameter_file)
    assert settings.errors.map_m == 3
    assert settings.inputs.height_offset_m == 7
    records = read_bag_records(file, f"camera.calibration={settings.camera.calibration}")
    assert_records_equal(records, noise_flight.shots)
