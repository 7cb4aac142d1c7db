"""Under each fault the tracker gives a consistent position or the reason why it has none, and then recovers."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from pyproj import Transformer
from rasterio.warp import Resampling, reproject

from cmin_ros.errors import BadFrame
from cmin_ros.geometry.attitude import rotate_about_vertical
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.faults import FAULTS
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.sensors import EXACT
from cmin_ros.tracking.diagnostics import find_sensor_inconsistencies
from cmin_ros.tracking.estimate import Estimate, FailureReason
from cmin_ros.tracking.kalman_filter import COMPASS_BIAS, HEADING
from cmin_ros.tracking.odometry import Keyframe
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.tracker import Tracker
from helpers.fault_scenarios import (
    EXPECTED_REASONS,
    EXPECTED_WARNINGS,
    HARD_SITES,
    TURNAROUND_INDEX,
    assert_position_consistent,
    get_fault_frames,
    get_peak_fault_index,
)
from helpers.synthetic_maps import write_raster


@pytest.fixture(scope="module")
def tracker(imagery, encoder):
    with closing(Tracker(imagery, encoder, Settings())) as shared:
        yield shared


def track_and_check(tracker, flight, start=None, stop_at_fix_from=None):
    """Return the estimates, asserting that each is consistent with the truth and that the last one is a fix."""
    tracker.start(*(start or flight[0][1]))
    estimates = []
    for frame, truth in flight:
        try:
            estimates.append(tracker.update(frame))
        except BadFrame as error:
            estimates.append(Estimate("lost", reason=str(error)))
        if position := estimates[-1].position:
            assert_position_consistent(position.lat_lon, position.covariance, truth)
        if stop_at_fix_from is not None and len(estimates) > stop_at_fix_from and estimates[-1].kind == "fix":
            break
    assert estimates[-1].kind == "fix"
    return estimates


@pytest.mark.parametrize("name", FAULTS)
def test_tracker_reports_a_fault_and_recovers(tracker, make_fault_flight, name):
    flight, index = make_fault_flight(name), get_peak_fault_index(name)
    estimate = track_and_check(tracker, flight, stop_at_fix_from=get_fault_frames(name).stop)[index]
    if name in EXPECTED_REASONS:
        assert estimate.kind == "fix" or EXPECTED_REASONS[name] in estimate.reason
    else:
        inconsistencies = find_sensor_inconsistencies(flight[index][0], estimate.position, Settings().errors)
        warnings = " ".join(inconsistency.message for inconsistency in inconsistencies)
        assert EXPECTED_WARNINGS[name] in warnings if name in EXPECTED_WARNINGS else not warnings


def test_tracker_distinguishes_a_compass_jump_from_a_rotation(tracker, ground):
    """A fix with a wrong heading would deflect the coast that follows it."""
    exact = list(simulate(ground, 5, rate_hz=1, noise=EXACT))
    with_jump = [
        (replace(frame, attitude=rotate_about_vertical(frame.attitude, 0.42 * (index > 2))), truth)
        for index, (frame, truth) in enumerate(exact)
    ]
    for (frame, _), estimate in zip(exact, track_and_check(tracker, with_jump), strict=True):
        assert (estimate.position.attitude * frame.attitude.inv()).magnitude() < 0.1


def test_tracker_recovers_from_coasting_with_a_wrong_heading(tracker, ground):
    flight = list(simulate(ground, 7, rate_hz=2, noise=EXACT))
    track_and_check(tracker, flight[:1])
    view, heading_error = tracker._track.odometry.keyframe.view, 0.62
    tracker._track.filter.state[[COMPASS_BIAS, HEADING]] += heading_error
    rotated = Footprint(view.footprint.image, rotate_about_vertical(view.footprint.attitude, heading_error))
    rotated_view = tracker.matcher.encode_view(rotated, view.height_m)
    tracker._track.odometry.set_keyframe(tracker._track.filter, Keyframe(rotated_view), is_linked_to_fix=True)
    assert [tracker.update(frame).kind for frame, _ in flight[1:]][-1] == "fix"


def test_tracker_detects_a_frozen_camera_at_low_speed(tracker, ground):
    flight = list(simulate(ground, 8, rate_hz=1, speed_mps=1, faults={range(1, 7): FAULTS["frozen camera"]}))
    assert {estimate.failure for estimate in track_and_check(tracker, flight)[3:7]} == {FailureReason.FROZEN_IMAGE}


@pytest.mark.parametrize("height_m", [5, 8, 10])
def test_tracker_rejects_a_footprint_of_a_few_pixels(tracker, make_fault_flight, height_m):
    """A rangefinder that measures the payload reports such heights."""
    fault_frames = get_fault_frames()
    flight = [
        (replace(frame, height_m=height_m) if index in fault_frames else frame, truth)
        for index, (frame, truth) in enumerate(make_fault_flight(""))
    ]
    estimates = track_and_check(tracker, flight, stop_at_fix_from=fault_frames.stop)
    assert all("too low" in estimates[index].reason for index in fault_frames)


def test_tracker_recovers_from_a_wrong_start(tracker, ground):
    flight = list(simulate(ground, 4, rate_hz=5))
    start = LocalFrame(*flight[0][1]).to_lat_lon(EastNorth(0, -290))
    assert track_and_check(tracker, flight, start, stop_at_fix_from=0)[0].failure is FailureReason.LOW_CONFIDENCE


@pytest.mark.parametrize("name", HARD_SITES)
def test_tracker_crosses_a_hard_site_without_a_wrong_position(make_hard_site, encoder, name):
    map_path, flight = make_hard_site(name)
    with Imagery(map_path) as imagery, closing(Tracker(imagery, encoder, Settings())) as tracker:
        estimate = track_and_check(tracker, flight)[TURNAROUND_INDEX]
    assert estimate.kind == "fix" or HARD_SITES[name][1] in estimate.reason


def add_nodata_strips(rgb):
    rgb[200:260], rgb[:, 330:380] = 0, 0
    return rgb


# The flight's center, the map's EPSG code, its pixel size in CRS units, its rotation, and the pixel conversion.
UTM_GRID = (47, 8), 32632, (0.5, 0.5), 0
MAPS = {
    "16-bit": (*UTM_GRID, lambda rgb: rgb.astype(np.uint16) * 16),
    "grayscale": (*UTM_GRID, lambda rgb: rgb.mean(axis=2).astype(np.uint8)),
    "four bands": (*UTM_GRID, lambda rgb: np.dstack([rgb, 255 - rgb[..., 1]])),
    "palette": (*UTM_GRID, lambda rgb: Image.fromarray(rgb).quantize()),
    "with nodata": (*UTM_GRID, add_nodata_strips),
    "rotated, across a UTM boundary": ((47, 12), 32632, (0.5, 0.5), 33, np.array),
    "in feet": ((40.7, -73.9), 2263, (1.6, 1.6), 0, np.array),
    "across 180°": ((-16.8, 180), 32760, (0.5, 0.5), 0, np.array),
    "at 80° north": ((80, 15.049), 4326, (2.6e-5, 4.5e-6), 0, np.array),
}


@pytest.mark.parametrize(("center", "epsg", "pixel_size", "rotation_deg", "convert"), MAPS.values(), ids=MAPS)
def test_tracker_works_on_each_map_format(
    imagery, encoder, make_fault_flight, tmp_path, center, epsg, pixel_size, rotation_deg, convert
):
    flight = make_fault_flight("")[:3]
    source_frame, target_frame = LocalFrame(*flight[1][1]), LocalFrame(*center)
    x, y = Transformer.from_crs(4326, epsg, always_xy=True).transform(*center[::-1])
    axes = np.reshape(Affine.rotation(rotation_deg), (3, 3))[:2, :2] * (pixel_size[0], -pixel_size[1])
    transform = Affine(*np.column_stack([axes, (x, y) - axes @ (300, 300)]).ravel())
    bands = np.zeros((3, 600, 600), np.uint8)
    reproject(
        np.moveaxis(imagery.read(source_frame, -150, 150, 0.5, 600, 600).rgb, 2, 0),
        bands,
        src_crs=target_frame.crs,
        src_transform=Affine(0.5, 0, -150, 0, -0.5, 150),
        dst_crs=f"EPSG:{epsg}",
        dst_transform=transform,
        resampling=Resampling.bilinear,
    )
    pixels = convert(np.moveaxis(bands, 0, 2).copy())
    path = write_raster(tmp_path / "map.tif", np.array(pixels), f"EPSG:{epsg}", transform, alpha="unspecified")
    if isinstance(pixels, Image.Image):
        with rasterio.open(path, "r+") as dataset:
            dataset.write_colormap(1, dict(enumerate(np.reshape(pixels.getpalette(), (-1, 3)).tolist())))
    moved_flight = [(frame, target_frame.to_lat_lon(source_frame.to_east_north(truth))) for frame, truth in flight]
    with Imagery(path) as converted, closing(Tracker(converted, encoder, Settings())) as tracker:
        track_and_check(tracker, moved_flight)
