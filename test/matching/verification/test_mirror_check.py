"""Rejection of a mirrored image over nearly symmetric terrain."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from cmin_ros.geometry.attitude import make_gimbal_attitude
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.geometry.rectify import Footprint, UndistortedImage
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.appearance import Appearance
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.tracking.estimate import FailureReason
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import SingleFrameLocalizer
from helpers.fault_scenarios import CAMERA, assert_position_consistent, write_modified_map

POSITION = LocalFrame(47, 8).to_lat_lon(EastNorth(15, 0))  # just east of the axis of symmetry


@pytest.fixture(scope="module")
def symmetric_map(landscape, tmp_path_factory):
    def blend_with_mirror_image(pixels):
        return (0.6 * pixels + 0.4 * pixels[..., ::-1]).astype(np.uint8)

    path = tmp_path_factory.mktemp("symmetric") / "map.tif"
    with write_modified_map(landscape.map, path, blend_with_mirror_image) as imagery:
        yield imagery


def render_frames(imagery, position, yaw_deg=0, has_heading=True):
    """Return a frame, and the same frame with its image flipped."""
    attitude = make_gimbal_attitude(yaw_deg, -90, 0)
    image = SimulatedCamera(imagery, CAMERA, Appearance(0)).render_image(*position, 100, attitude)
    return [Frame(0, pixels, CAMERA, attitude, 100, has_heading) for pixels in (image, image[:, ::-1].copy())]


def test_mirrored_footprint_rectifies_to_the_flipped_image(ground):
    camera, attitude = replace(CAMERA, cx=170), make_gimbal_attitude(50, -70, 10)
    image = SimulatedCamera(ground, camera, Appearance(0)).render_image(*POSITION, 100, attitude)
    footprint = Footprint(UndistortedImage.from_image(image, camera), attitude)
    original, mirrored = (one.rectify_image(100, 1, 160) for one in (footprint, footprint.mirror_east_west()))
    assert mirrored.center == pytest.approx(-original.center.conjugate(), abs=0.01)
    assert np.abs(original.rgb[:, ::-1].astype(int) - mirrored.rgb)[mirrored.valid].mean() < 0.5


@pytest.mark.parametrize(("yaw_deg", "has_heading"), [(0, True), (55, False)])
def test_mirror_check_rejects_only_the_flipped_image(symmetric_map, encoder, yaw_deg, has_heading):
    with closing(SingleFrameLocalizer(symmetric_map, encoder, Settings())) as localizer:
        frames = render_frames(symmetric_map, POSITION, yaw_deg, has_heading)
        original, flipped = (localizer.locate(frame, POSITION) for frame in frames)
    assert original.kind == "fix"
    assert_position_consistent(original.position.lat_lon, original.position.covariance, POSITION)
    assert flipped.position is None
    assert flipped.failure is FailureReason.MIRRORED


def test_clear_pass_of_one_camera_does_not_exempt_another(landscape, encoder, tmp_path):
    """A clear pass over asymmetric terrain must not exempt a decisive match from a second, mirrored camera."""

    def make_north_symmetric(pixels):
        north = pixels[:, : pixels.shape[1] // 2]
        north[:] = 0.55 * north + 0.45 * north[..., ::-1]
        return pixels

    north, south = (LocalFrame(47, 8).to_lat_lon(EastNorth(15, offset_m)) for offset_m in (150, -150))
    with (
        write_modified_map(landscape.map, tmp_path / "map.tif", make_north_symmetric) as imagery,
        closing(SingleFrameLocalizer(imagery, encoder, Settings())) as localizer,
    ):
        flipped = replace(render_frames(imagery, north)[1], camera=replace(CAMERA, fx=CAMERA.fx + 0.1))
        before = localizer.locate(flipped, north)
        assert localizer.locate(render_frames(imagery, south)[0], south).kind == "fix"
        after = localizer.locate(flipped, north)
    assert before.failure is FailureReason.MIRRORED
    assert after.failure is FailureReason.MIRRORED
    assert after.confidence == before.confidence
