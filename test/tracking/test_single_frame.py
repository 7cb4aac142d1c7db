"""The single-frame localizer, with the bundled weights."""

from contextlib import closing

import numpy as np
import pytest

from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.geometry.attitude import make_gimbal_attitude
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.map_features import TILE_SIDE_TOKENS
from cmin_ros.model.presets import STRIDE
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.flight import DEFAULT_CAMERA, simulate
from cmin_ros.simulation.sensors import EXACT
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import SingleFrameLocalizer


@pytest.fixture(scope="module")
def localizer(imagery, encoder):
    with closing(SingleFrameLocalizer(imagery, encoder, Settings())) as shared:
        yield shared


def render_center_frame(ground, height_m, attitude):
    image = SimulatedCamera(ground, DEFAULT_CAMERA).render_image(47, 8, height_m, attitude)
    return Frame(0, image, DEFAULT_CAMERA, attitude, height_m)


def test_locate_searches_one_footprint_size_along_each_axis(localizer, ground):
    metrics = LocalizationMetrics()
    for index, (frame, truth) in enumerate(list(simulate(ground, 24, rate_hz=1, noise=EXACT))[::3]):
        prior = LocalFrame(*truth).to_lat_lon(EastNorth(105, 105) * 1j**index)
        metrics.add_estimate(localizer.locate(frame, prior), truth)
    assert metrics.found_count >= 7
    assert metrics.false_fix_count == 0


def test_locate_returns_the_point_under_an_oblique_camera(localizer, ground):
    frame = render_center_frame(ground, 90, make_gimbal_attitude(30, -62, 0))
    position = localizer.locate(frame, LatLon(47.0003, 8)).position
    assert np.hypot(*compute_offset_m(47, 8, *position.lat_lon)) < 2


def test_fix_is_independent_of_tile_boundaries(imagery, encoder, ground):
    """Match one view on the corner of four tiles and, with the map shifted, in the middle of one tile."""
    frame, shift_m = render_center_frame(ground, 115, make_gimbal_attitude(0, -90, 0)), TILE_SIDE_TOKENS * STRIDE / 2

    class ShiftedImagery(Imagery):
        def read(self, local_frame, west, north, *size):
            return imagery.read(local_frame, west - shift_m, north - shift_m, *size)

    errors = []
    for source, expected in ((imagery, EastNorth(0, 0)), (ShiftedImagery(imagery.paths), EastNorth(shift_m, shift_m))):
        with closing(SingleFrameLocalizer(source, encoder, Settings())) as localizer:
            position = localizer.locate(frame, LocalFrame(47, 8).to_lat_lon(expected)).position
        errors.append(LocalFrame(47, 8).to_east_north(position.lat_lon) - expected)
    assert abs(errors[0] - errors[1]) < 0.5
