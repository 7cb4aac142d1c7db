"""The velocity input and the validity of the tilt, from messages to the synchronized sample."""

import math

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from geometry_msgs.msg import QuaternionStamped, TwistStamped, TwistWithCovarianceStamped, Vector3
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Image, Imu
from std_msgs.msg import Header

from cmin_ros.geometry.attitude import make_body_attitude
from cmin_ros.nodes.messages import to_quaternion, to_stamp
from cmin_ros.sensors.conversions import IMU_TYPE, ODOMETRY_TYPE, has_valid_tilt
from cmin_ros.sensors.settings import InputSettings
from cmin_ros.sensors.synchronizer import SensorSynchronizer

NORTHBOUND = make_body_attitude(0, 0, 0)


def make_header(time_s=10.0, frame_id=""):
    return Header(stamp=to_stamp(time_s), frame_id=frame_id)


def make_twist(frame_id, x=10.0, time_s=10.0, variances=(0, 0, 0)):
    message = TwistWithCovarianceStamped(header=make_header(time_s, frame_id))
    message.twist.twist.linear = Vector3(x=x, y=2.0)
    message.twist.covariance = np.diag([*variances, 0.0, 0.0, 0.0]).ravel()
    return message


def synchronize_messages(*messages, attitude=NORTHBOUND, mount_mode="auto", **settings):
    synchronizer = SensorSynchronizer(InputSettings(**settings), None, mount_mode)
    synchronizer.add_attitude(IMU_TYPE, Imu(header=make_header(), orientation=to_quaternion(attitude)), 10)
    for message in messages:
        synchronizer.add_velocity(message, 10)
    return synchronizer.build_sample(Image(header=make_header()), 10)


def test_odometry_twist_is_rotated_from_child_frame_with_attitude_input():
    odometry = Odometry(header=make_header(frame_id="odom"), child_frame_id="base_link")
    odometry.twist = make_twist("", variances=(4, 1, 8)).twist
    odometry.twist.twist.linear.z = 4.0
    motion = synchronize_messages(odometry, attitude=make_body_attitude(0, -30, 0)).motion
    assert motion.velocity == pytest.approx([-2, 10 * math.sqrt(3) / 2 + 4 / 2])
    assert motion.covariance == pytest.approx(np.diag([1, 4 * 0.75 + 8 * 0.25]))
    assert motion.shares_heading_error


@pytest.mark.parametrize(
    ("frame_id", "setting", "is_body"),
    [
        ("map", "auto", False),
        ("uav1/odom", "auto", False),
        ("base_link", "auto", True),
        ("", "auto", True),
        ("base_link", "enu", False),
        ("map", "body", True),
    ],
)
def test_stamped_twist_axes_follow_frame_id_or_setting(frame_id, setting, is_body):
    message = TwistStamped(header=make_header(frame_id=frame_id), twist=make_twist("").twist.twist)
    motion = synchronize_messages(message, velocity_frame=setting).motion
    assert motion.velocity == pytest.approx([-2, 10] if is_body else [10, 2])
    assert motion.shares_heading_error == is_body
    assert not motion.covariance.any()


def test_velocity_is_interpolated_to_image_stamp():
    sample = synchronize_messages(make_twist("map", 10.0, 9.9), make_twist("map", 14.0, 10.3))
    assert sample.motion.velocity == pytest.approx([11, 2])


@pytest.mark.parametrize(
    "message",
    [make_twist("map", time_s=9.4), make_twist("map", math.nan), make_twist("map", variances=(math.inf, 1, 1))],
)
def test_stale_or_invalid_velocity_is_none(message):
    assert synchronize_messages(message).motion is None


@pytest.mark.parametrize("variance", [-1, math.nan])
def test_unknown_velocity_covariance_is_zero(variance):
    assert not synchronize_messages(make_twist("map", variances=(variance, 0, 0))).motion.covariance.any()


@pytest.mark.parametrize("options", [{"has_heading": False}, {"mount_mode": "gimbal"}])
def test_only_body_velocity_needs_body_heading(options):
    assert synchronize_messages(make_twist("base_link"), **options).motion is None
    assert synchronize_messages(make_twist("map"), **options).motion is not None


def test_image_waits_for_velocity_only_while_it_is_delivered():
    synchronizer, image = SensorSynchronizer(InputSettings(), None), Image(header=make_header(11))
    assert "velocity" not in synchronizer.find_late_inputs(image, 11)
    synchronizer.add_velocity(make_twist("map"), 10)
    assert "velocity" in synchronizer.find_late_inputs(image, 11)
    synchronizer.build_sample(image, 11)
    assert "velocity" not in synchronizer.find_late_inputs(Image(header=make_header(12)), 12)


@pytest.mark.parametrize(("mount_mode", "expected"), [("fixed", False), ("gimbal", False), ("stabilized", True)])
def test_heading_only_attitude_gives_tilt_only_on_stabilized_mount(mount_mode, expected):
    assert synchronize_messages(mount_mode=mount_mode, has_tilt=False).has_tilt == expected


def test_tilt_is_invalid_for_yaw_only_pose_or_large_variance():
    quaternion_type, tilted = "geometry_msgs/msg/QuaternionStamped", to_quaternion(make_body_attitude(30, 1, 0))
    assert has_valid_tilt(quaternion_type, QuaternionStamped(quaternion=tilted))
    assert not has_valid_tilt(quaternion_type, QuaternionStamped(quaternion=to_quaternion(NORTHBOUND)))
    odometry = Odometry()
    odometry.pose.pose.orientation = tilted
    assert has_valid_tilt(ODOMETRY_TYPE, odometry)
    odometry.pose.covariance[21] = 1e6
    assert not has_valid_tilt(ODOMETRY_TYPE, odometry)
