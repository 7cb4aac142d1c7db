"""The velocity input and `has_tilt` in flight directories and bags."""

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.bags.write import write_bag
from cmin_ros.flights.folder import Flight, write_flight
from cmin_ros.geometry.attitude import make_gimbal_attitude
from cmin_ros.geometry.camera import Camera
from cmin_ros.sensors.frame import Frame, VelocityInput
from helpers.bags import make_flight_events, read_bag_records, write_test_bag


@pytest.fixture
def frames(pixels):
    camera, attitude = Camera.from_focal_length(64, 48, 50), make_gimbal_attitude(70, -60, 5)
    motions = [VelocityInput(np.array([3.0, -4.0]), 0.25 * np.eye(2), is_body) for is_body in (False, True)]
    return [
        Frame(1.0 + index, pixels, camera, attitude, 100.0, has_tilt=index != 1, motion=motion)
        for index, motion in enumerate([*motions, None])
    ]


@pytest.fixture
def flight(frames, tmp_path):
    return Flight(write_flight(tmp_path / "flight", [(frame, None) for frame in frames]))


@pytest.mark.parametrize("is_bag", [False, True])
def test_recording_preserves_velocity_and_has_tilt(frames, flight, tmp_path, is_bag):
    write_bag(flight, tmp_path / "bag")
    loaded = [record.load() for record in (read_bag_records(tmp_path / "bag") if is_bag else flight.shots)]
    assert [frame.has_tilt for frame in loaded] == [True, False, True]
    assert loaded[2].motion is None
    for frame, expected in zip(loaded[:2], frames, strict=False):
        assert frame.attitude.approx_equal(expected.attitude, atol=1e-5)
        assert frame.motion.velocity == pytest.approx(expected.motion.velocity)
        assert frame.motion.covariance == pytest.approx(expected.motion.covariance)
        assert frame.motion.shares_heading_error == expected.motion.shares_heading_error


def test_bag_velocity_is_not_selected_by_type(flight, tmp_path):
    events = [
        (time_s, topic.replace("cmin/velocity_input", "mavros/velocity"), message)
        for time_s, topic, message in make_flight_events(flight)
    ]
    path = write_test_bag(tmp_path / "bag", events)
    assert read_bag_records(path)[0].load().motion is None
    record = read_bag_records(path, topic_overrides={"velocity": "mavros/velocity"})[0]
    assert record.load().motion.velocity == pytest.approx([3, -4])


@pytest.mark.parametrize("yaw_column", ["yaw_deg", "body_yaw_deg"])
def test_forward_velocity_column_needs_and_follows_heading(open_flight, yaw_column):
    flight = open_flight(f"file,{yaw_column},velocity_forward_mps,velocity_right_mps\na.png,90,10,2\na.png,,10,2")
    assert flight.shots[0].load().motion.velocity == pytest.approx([10, -2])
    assert flight.shots[1].load().motion is None


def test_single_velocity_column_is_rejected(open_flight):
    with pytest.raises(InputError, match="velocity_east_mps and velocity_north_mps must be given together"):
        open_flight("file,velocity_east_mps\na.png,3")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("10,-90,,,", True),
        ("10,-45,0,,", True),
        (",,,2,3", True),
        ("10,,,,", False),
        ("10,-45,,,", False),
        (",,,2,", False),
        ("10,,,2,3", False),  # yaw_deg overrides the body angles
        (",,,,", False),
    ],
)
def test_has_tilt_is_false_if_an_angle_is_assumed(open_flight, cells, expected):
    flight = open_flight(f"file,yaw_deg,pitch_deg,roll_deg,body_pitch_deg,body_roll_deg\na.png,{cells}")
    assert flight.shots[0].load().has_tilt == expected
