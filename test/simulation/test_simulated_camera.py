"""The simulated camera and its appearance changes."""

import cv2
import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.geometry.attitude import NADIR_ATTITUDE, make_gimbal_attitude
from cmin_ros.geometry.camera import Camera
from cmin_ros.simulation.appearance import Appearance
from cmin_ros.simulation.camera import OFF_MAP_COLOR, SKY_COLOR, SimulatedCamera
from helpers.gray_maps import LOCAL_FRAME, SMALL_CAMERA, create_gray_map


@pytest.fixture
def camera_over_stripes(tmp_path):
    with create_gray_map(tmp_path / "map.tif", np.tile([40, 220], (900, 450)), 0.25) as imagery:
        yield SimulatedCamera(imagery, SMALL_CAMERA)


@pytest.mark.parametrize("distortion", [(), (-0.15, 0.03, 0.001, -0.002, 0)])
@pytest.mark.parametrize("angles", [(0, -90, 0), (130, -75, 20), (40, -50, -5)])
def test_render_image_agrees_with_opencv_projection(tmp_path, angles, distortion):
    camera, attitude = Camera(320, 240, 250, 260, 155, 123, distortion), make_gimbal_attitude(*angles)
    position = np.array([-11.3, 7.9, 60])
    ray = attitude.apply([0.3, -0.2, 1])
    marker = position - ray * position[2] / ray[2]
    east, south = np.meshgrid(*[(np.arange(800) - 399.5) * 0.25] * 2)
    pixels = 40 + 200 * np.exp(-((east - marker[0]) ** 2 + (south + marker[1]) ** 2) / 1.5)
    with create_gray_map(tmp_path / "map.tif", pixels, 0.25) as imagery:
        lat, lon = LOCAL_FRAME.to_degrees(position[:2])
        image = SimulatedCamera(imagery, camera).render_image(lat, lon, position[2], attitude)
    is_off_map = image[..., 0] != image[..., 2]  # the map is gray, and OFF_MAP_COLOR is not
    weights = (image[..., 0] - 40.0) * (cv2.dilate(is_off_map.view(np.uint8), np.ones((9, 9))) == 0)
    centroid = np.array([weights.sum(axis=0) @ np.arange(320), weights.sum(axis=1) @ np.arange(240)]) / weights.sum()
    point = attitude.inv().apply(marker - position)[None]
    expected = cv2.projectPoints(point, np.zeros(3), np.zeros(3), camera.matrix, np.array(distortion or [0.0] * 5))[0]
    assert np.linalg.norm(centroid - expected.ravel()) < 0.2


def test_render_image_does_not_alias_fine_detail(camera_over_stripes):
    assert camera_over_stripes.render_image(47, 8, 100, make_gimbal_attitude(20, -80, 0)).std() < 8


def test_render_image_shows_sky_above_the_horizon(camera_over_stripes):
    image = camera_over_stripes.render_image(47, 8, 20, make_gimbal_attitude(0, 0, 0))
    assert (image[:60] == SKY_COLOR).all()
    assert (image[70] == OFF_MAP_COLOR).all()
    assert (image[90:] != SKY_COLOR).any(axis=2).all()


def test_render_image_rejects_zero_height(camera_over_stripes):
    with pytest.raises(InputError, match="0 m above"):
        camera_over_stripes.render_image(47, 8, 0, NADIR_ATTITUDE)


def test_appearance_changes_are_fixed_to_the_ground(imagery):
    def render_at(east_m, changed_fraction):
        camera = SimulatedCamera(imagery, SMALL_CAMERA, Appearance(1, changed_fraction))
        return camera.render_image(*LOCAL_FRAME.to_degrees([east_m, 0]), 250, NADIR_ATTITUDE).astype(int)

    mask, shifted_mask = (np.abs(render_at(east_m, 0.1) - render_at(east_m, 0)).max(axis=2) > 10 for east_m in (0, 40))
    assert 0.05 < mask.mean() < 0.2
    assert (mask[:, 20:] != shifted_mask[:, :-20]).mean() < 0.2 * mask.mean()
