"""Flights with injected faults or over difficult terrain, and the messages that they must produce."""

import math
from dataclasses import replace

import numpy as np
import rasterio

from cmin_ros.evaluation.localization_metrics import CHI_SQUARED_999
from cmin_ros.geometry.attitude import make_gimbal_attitude
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.appearance import Appearance
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.faults import FAULTS
from cmin_ros.simulation.flight import simulate
from cmin_ros.tracking.estimate import FailureReason

CAMERA = Camera.from_focal_length(400, 300, 312.0)
TURNAROUND_INDEX = 7  # the frame at which a flight over a hard site reverses
VIO_FAULT_FRAMES = range(7, 17)

_RECOVERY_FRAME_COUNT = 6  # after a fault; one of them must be a fix

# A substring of the reason at the peak of each fault, unless that frame has a fix.
EXPECTED_REASONS = {
    "water": "featureless",
    "cloud": "cloud or fog",
    "fog": "cloud or fog",
    "night": "dark",
    "glare": "Glare",
    "blur": "blurred",
    "covered lens": "lens is covered",
    "frozen camera": "frozen",
    "wrong map": FailureReason.LOW_CONFIDENCE.value,
    "landing and take-off": "matching needs 5 to",
    "steep bank": "away from straight down",
    "another shape": "the calibration is for 400x300",
    "stamps that run backwards": "older than the one before",
    "frozen stream with noise": "frozen",
    "landing gear in fog": "sees only the airframe",
    "cloud layer": FailureReason.LOW_CONFIDENCE.value,
}
# A substring of the warning that accompanies a fix.
EXPECTED_WARNINGS = {
    "compass 30° off": "compass disagrees",
    "mount rotated by 180°": "compass disagrees",
    "height 30 % high": "height disagrees",
    "height 30 % low": "height disagrees",
}


def get_fault_frames(name=""):
    """Return the indices of the frames with the fault. A sensor jump lasts until an exhaustive search has run."""
    return range(2, 8 if name in EXPECTED_WARNINGS else 5)


def get_peak_fault_index(name):
    return get_fault_frames(name)[-2]


def simulate_fault_flight(ground, name):
    faults = {get_fault_frames(name): FAULTS[name]} if name else {}
    frame_count = get_fault_frames(name).stop + _RECOVERY_FRAME_COUNT
    return list(simulate(ground, frame_count, rate_hz=1, camera=CAMERA, faults=faults))


def simulate_until_end(ground, name, start_index, frame_count, **options):
    """Return a flight whose fault lasts from `start_index` to the last frame."""
    faults = {range(start_index, frame_count): FAULTS[name]}
    return list(simulate(ground, frame_count, camera=CAMERA, faults=faults, **{"rate_hz": 1} | options))


def simulate_vio_flight(ground, name):
    """Return a flight at 1 Hz with a velocity input that drifts by 2 %, and with the fault in VIO_FAULT_FRAMES."""
    faults, frame_count = {VIO_FAULT_FRAMES: FAULTS[name]}, VIO_FAULT_FRAMES.stop + 3
    return list(simulate(ground, frame_count, rate_hz=1, camera=CAMERA, faults=faults, vio_drift_fraction=0.02))


def simulate_banked_turn(ground):
    """Return a flight of a fixed wing at 25 m/s, which turns at 30° of bank."""
    return list(simulate(ground, 8, speed_mps=25, rate_hz=1, camera=CAMERA, fixed_wing=True))


def simulate_offset_basemap(ground):
    """Return a flight whose true positions are 9 m from those that the map gives."""
    flight = simulate(ground, 6, rate_hz=1, camera=CAMERA)
    return [(frame, LocalFrame(*truth).to_lat_lon(EastNorth(7, -5.6))) for frame, truth in flight]


def simulate_wrong_twin(landscape, output_directory):
    """Return a wrong start, and a flight north whose first frames see a copy of the ground around that start."""

    def copy_block(pixels):
        pixels[:, 950:1350, 175:575] = pixels[:, 950:1350, 925:1325]  # 160 m square, from 300 m further east
        return pixels

    positions = [LocalFrame(47, 8).to_lat_lon(EastNorth(-150, north)) for north in range(-170, 131, 25)]
    with write_modified_map(landscape.ground, output_directory / "twin.tif", copy_block) as ground:
        flight = _render_flight(ground, positions, make_gimbal_attitude(0, -90, 0))
    return LocalFrame(*positions[0]).to_lat_lon(EastNorth(300, 0)), flight


def _render_flight(ground, positions, attitude):
    """Return exact frames at a height of 100 m, 2 s apart, with their true positions."""
    camera = SimulatedCamera(ground, CAMERA, Appearance(0))
    return [
        (Frame(2 * index, camera.render_image(*position, 100, attitude), CAMERA, attitude, 100), position)
        for index, position in enumerate(positions)
    ]


def is_misleading(lat_lon, covariance, truth):
    """Return whether there is a position whose 99.9 % ellipse excludes the truth."""
    if lat_lon is None:
        return False
    error_m = compute_offset_m(*truth, *lat_lon)
    return bool(error_m @ np.linalg.solve(covariance, error_m) > CHI_SQUARED_999)


def assert_position_consistent(lat_lon, covariance, truth):
    """Assert that a position, if there is one, is within 50 m and its 99.99 % ellipse contains the truth."""
    if lat_lon:
        error_m = compute_offset_m(*truth, *lat_lon)
        assert error_m @ np.linalg.solve(covariance, error_m) < -2 * math.log(1e-4), (error_m, covariance)
        assert np.hypot(*error_m) < 50


def write_modified_map(source_path, output_path, modify):
    """Write `modify` of a map's (3, h, w) pixels, and open the result."""
    with (
        rasterio.open(source_path) as source,
        rasterio.open(output_path, "w", **source.profile | {"compress": None, "photometric": "rgb"}) as output,
    ):
        output.write(modify(source.read()))
    return Imagery(output_path)


def _tile_square(top, left, side):
    return lambda pixels, is_map: np.tile(pixels[:, top : top + side, left : left + side], (1, 30, 30))


# The pixels that replace the eastern two thirds of the landscape, and a substring of the expected reason there.
HARD_SITES = {
    "identical fields": (_tile_square(1060, 1080, 100), FailureReason.LOW_CONFIDENCE.value),
    "rows of houses": (_tile_square(500, 400, 90), FailureReason.LOW_CONFIDENCE.value),
    "off the map": (lambda pixels, is_map: pixels * (not is_map), "The map lacks"),
}


def create_hard_site(landscape, output_directory, name):
    """Return the site's map, and a flight into it and back. The lens is covered for one frame of the approach."""
    for path in landscape:

        def replace_east(pixels, is_map=path == landscape.map):
            _, height, width = pixels.shape
            pixels[..., width // 3 :] = HARD_SITES[name][0](pixels, is_map)[:, :height, width // 3 : width]
            return pixels

        write_modified_map(path, output_directory / path.name, replace_east).close()
    attitude, eastings = make_gimbal_attitude(90, -90, 0), [*range(-190, 21, 30), *range(-10, -191, -30)]
    positions = [LocalFrame(47, 8).to_lat_lon(EastNorth(east, 0)) for east in eastings]
    with Imagery(output_directory / landscape.ground.name) as ground:
        flight = _render_flight(ground, positions, attitude)
    frame, truth = flight[TURNAROUND_INDEX - 2]
    flight[TURNAROUND_INDEX - 2] = replace(frame, image=0 * frame.image), truth
    return output_directory / landscape.map.name, flight
