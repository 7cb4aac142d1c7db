"""Undistortion and rectification, checked against ray casting."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmin_ros.errors import BadFrame
from cmin_ros.geometry.attitude import NADIR_ATTITUDE, make_gimbal_attitude
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.rectify import Footprint, UndistortedImage

PINHOLE_CAMERA = Camera.from_focal_length(640, 480, 500)
CAMERAS = [
    PINHOLE_CAMERA,
    Camera(640, 480, 480, 500, 300, 250, (-0.25, 0.08, 0.001, -0.001, 0)),
    Camera(640, 480, 300, 300, 320, 240, (0.02, -0.01, 0, 0), "equidistant"),
]


def make_footprint(attitude):
    return Footprint(UndistortedImage.from_image(np.zeros((480, 640, 3), np.uint8), PINHOLE_CAMERA), attitude)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.sampled_from(CAMERAS), st.floats(0, 360), st.floats(-90, -65), st.floats(-10, 10), st.floats(30, 300))
def test_rectify_image_maps_marker_to_ray_ground_intersection(camera, yaw_deg, pitch_deg, roll_deg, height_m):
    attitude, pixel = make_gimbal_attitude(yaw_deg, pitch_deg, roll_deg), (410, 290)
    ray = attitude.apply(camera.unproject_pixels(np.array([pixel]))[0])
    expected_position = complex(*ray[:2]) * height_m / -ray[2]

    image = cv2.circle(np.zeros((480, 640), np.uint8), pixel, 6, 255, -1)
    footprint = Footprint(UndistortedImage.from_image(image, camera), attitude)
    ortho_image = footprint.rectify_image(height_m, footprint.size * height_m / 128, 192)

    moments = cv2.moments(ortho_image.rgb[..., 0] * ortho_image.valid)
    offset_px = complex(moments["m10"] / moments["m00"] - 95.5, 95.5 - moments["m01"] / moments["m00"])
    position = ortho_image.center + offset_px * ortho_image.resolution_m
    assert abs(position - expected_position) < 0.3 * ortho_image.resolution_m


def test_footprint_size_is_square_root_of_area():
    footprint = make_footprint(NADIR_ATTITUDE)
    assert footprint.size == pytest.approx(math.sqrt(640 * 480) / 500)
    assert footprint.rectify_image(100, 1.0, 160).valid.sum() == pytest.approx(128 * 96, rel=0.03)


def test_footprint_excludes_sky_and_distant_ground():
    assert np.linalg.norm(make_footprint(make_gimbal_attitude(0, -25, 0)).outline, axis=1).max() < 1.9


def test_footprint_rejects_horizontal_camera():
    with pytest.raises(BadFrame, match="90° away from straight down"):
        make_footprint(make_gimbal_attitude(0, 0, 0))


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (np.zeros((480, 480, 3), np.uint8), "calibration is for 640x480"),
        (np.zeros((480, 640, 3), np.float32), "not 8-bit"),
        (np.zeros((3, 4, 3), np.uint8), "32 px"),
    ],
)
def test_from_image_rejects_invalid_image(image, expected_message):
    with pytest.raises(BadFrame, match=expected_message):
        UndistortedImage.from_image(image, PINHOLE_CAMERA)
