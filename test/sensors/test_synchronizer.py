"""Synchronization of an image with attitude, height and intrinsics."""

import math
from concurrent import futures

import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Quaternion
from sensor_msgs.msg import CameraInfo, Image, Imu, Range
from std_msgs.msg import Float64, Header

from cmin_ros.geometry.camera import Camera
from cmin_ros.sensors.conversions import IMU_TYPE, RANGE_TYPE, camera_from_info
from cmin_ros.sensors.settings import InputSettings
from cmin_ros.sensors.synchronizer import SensorSynchronizer


def make_header(time_s):
    seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds))


def make_synchronizer(**settings):
    return SensorSynchronizer(InputSettings(**{"max_wait_s": 0, **settings}), Camera.from_focal_length(64, 48, 50))


def add_yaw(synchronizer, time_s, yaw_deg):
    x, y, z, w = Rotation.from_euler("z", yaw_deg, degrees=True).as_quat().tolist()
    synchronizer.add_attitude(
        IMU_TYPE, Imu(header=make_header(time_s), orientation=Quaternion(x=x, y=y, z=z, w=w)), time_s
    )


def add_range(synchronizer, time_s, range_m):
    synchronizer.add_height(RANGE_TYPE, Range(header=make_header(time_s), range=range_m, max_range=200.0), time_s)


def synchronize_image(synchronizer, time_s, now_s=None):
    synchronizer.add_image(Image(header=make_header(time_s)), now_s or time_s)
    return synchronizer.wait_for_sample()


def get_yaw_deg(sample):
    return sample.body_attitude.as_euler("ZYX", degrees=True)[0]


def test_synchronizer_interpolates_attitude_and_height_to_image_stamp():
    synchronizer = make_synchronizer(height_offset_m=1)
    for time_s, yaw_deg, range_m in [(10.0, 170, 100.0), (10.2, -170, 104.0), (10.4, 0, 50.0)]:
        add_yaw(synchronizer, time_s, yaw_deg)
        add_range(synchronizer, time_s, range_m)
    sample = synchronize_image(synchronizer, 10.05)
    assert get_yaw_deg(sample) == pytest.approx(175)
    assert sample.height_m == pytest.approx(102)


def test_synchronizer_subtracts_camera_delay():
    synchronizer = make_synchronizer(camera_delay_s=0.15)
    for time_s, yaw_deg, range_m in [(10.0, 0, 100.0), (10.2, 20, 104.0)]:
        add_yaw(synchronizer, time_s, yaw_deg)
        add_range(synchronizer, time_s, range_m)
    sample = synchronize_image(synchronizer, 10.2)
    assert sample.time_s == pytest.approx(10.05)
    assert get_yaw_deg(sample) == pytest.approx(5)
    assert sample.height_m == pytest.approx(101)


def test_synchronizer_ignores_stale_values():
    synchronizer = make_synchronizer()
    add_yaw(synchronizer, 10, 30)
    add_range(synchronizer, 10, 100.0)
    assert get_yaw_deg(synchronize_image(synchronizer, 10.2)) == pytest.approx(30)
    sample = synchronize_image(synchronizer, 11)
    assert sample.body_attitude is None
    assert sample.height_m == 100
    assert synchronize_image(synchronizer, 13).height_m is None


@pytest.mark.parametrize(
    ("quaternion_w", "covariance", "range_m"), [(0.0, 0, 201.0), (math.nan, 0, math.nan), (1.0, -1, math.inf)]
)
def test_synchronizer_ignores_invalid_values(quaternion_w, covariance, range_m):
    synchronizer, imu = make_synchronizer(), Imu(header=make_header(10))
    imu.orientation.w, imu.orientation_covariance[0] = quaternion_w, covariance
    synchronizer.add_attitude(IMU_TYPE, imu, 10)
    add_range(synchronizer, 10, range_m)
    sample = synchronize_image(synchronizer, 10)
    assert sample.body_attitude is None
    assert sample.height_m is None


def test_synchronizer_waits_for_late_attitude():
    synchronizer = make_synchronizer(max_wait_s=60)
    add_yaw(synchronizer, 9, 0)
    add_range(synchronizer, 10, 100.0)
    with futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(synchronize_image, synchronizer, 10)
        with pytest.raises(futures.TimeoutError):
            future.result(0.2)
        add_yaw(synchronizer, 10, 40)
        assert get_yaw_deg(future.result(30)) == pytest.approx(40)


def test_synchronizer_does_not_wait_again_for_timed_out_input():
    synchronizer = make_synchronizer(max_wait_s=60)
    with futures.ThreadPoolExecutor(1) as pool:
        synchronizer._pending_image = Image(header=make_header(10)), 10, -math.inf  # its timeout has elapsed
        assert synchronizer.wait_for_sample().body_attitude is None
        try:
            assert pool.submit(synchronize_image, synchronizer, 11).result(30).time_s == 11
        finally:
            synchronizer.close()


def test_synchronizer_keeps_only_newest_image():
    synchronizer = make_synchronizer()
    for time_s in (1, 2):
        synchronizer.add_image(Image(header=make_header(time_s)), time_s)
    assert synchronize_image(synchronizer, 3).time_s == 3
    assert synchronizer.counts == {"received": 3, "skipped": 2}


def test_synchronizer_discards_buffered_values_on_clock_reset():
    synchronizer = make_synchronizer()
    add_yaw(synchronizer, 100, 10)
    add_yaw(synchronizer, 5, 20)
    assert get_yaw_deg(synchronize_image(synchronizer, 5)) == pytest.approx(20)
    assert synchronize_image(synchronizer, 100).body_attitude is None


def test_synchronizer_uses_arrival_time_for_unstamped_messages():
    synchronizer = make_synchronizer()
    synchronizer.add_height("std_msgs/msg/Float64", Float64(data=80.0), 5000.0)
    assert synchronize_image(synchronizer, 0, now_s=5000.1).time_s == 5000.1
    assert synchronize_image(synchronizer, 12, now_s=5000.2).height_m == 80  # the image stamp is on another clock


def test_synchronizer_reports_uncalibrated_camera():
    synchronizer = make_synchronizer()
    synchronizer.add_camera_info(CameraInfo(width=640, height=480))
    assert synchronize_image(synchronizer, 1).camera is None
    assert "not calibrated" in synchronizer.camera_error


def test_camera_from_info_applies_region_of_interest():
    info = CameraInfo(width=640, height=480, k=[500.0, 0.0, 320.0, 0.0, 500.0, 240.0, 0.0, 0.0, 1.0])
    info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height = 100, 40, 200, 100
    assert camera_from_info(info) == Camera(200, 100, 500, 500, 220, 200, model="")
