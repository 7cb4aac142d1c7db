"""Shared by the benchmark scripts: simulated nadir frames, sensor errors, result rows, and the entry point."""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import typer
from markdown_tables import Row
from numpy.random import Generator

from cmin_ros.common.process import configure_process
from cmin_ros.errors import InputError
from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.geometry.attitude import NADIR_ATTITUDE, rotate_about_vertical
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.camera import SimulatedCamera

FOOTPRINT_SIZE_M = 120.0
MAX_YAW_ERROR_DEG = 5.0
MAX_HEIGHT_ERROR_FRACTION = 0.08

_HEIGHT_M = 100.0


def sample_nadir_views(
    scene_imagery: Imagery,
    map_imagery: Imagery,
    count: int,
    rng: Generator,
    side_m: float = FOOTPRINT_SIZE_M,
    side_px: int = 384,
) -> Iterator[tuple[Frame, LatLon]]:
    """Yield square nadir frames of `scene_imagery` with their ground truth, where both imageries have data."""
    local_frame = LocalFrame(*scene_imagery.parts[0].centre)
    outline = local_frame.to_meters(*scene_imagery.parts[0].outline.T)
    camera = Camera.from_focal_length(side_px, side_px, side_px * _HEIGHT_M / side_m)
    simulated_camera = SimulatedCamera(scene_imagery, camera)
    for _ in range(count):
        for east, north in rng.uniform(outline.min(axis=0), outline.max(axis=0), (1000, 2)):
            center = EastNorth(east, north)
            windows = (imagery.read_square(local_frame, center, side_m, 16) for imagery in (scene_imagery, map_imagery))
            if all(window.valid.all() for window in windows):
                break
        else:
            raise InputError(f"The two maps have no common square of {side_m:g} m with data.")
        truth = local_frame.to_lat_lon(center)
        image = simulated_camera.render_image(*truth, _HEIGHT_M, NADIR_ATTITUDE)
        yield Frame(0.0, image, camera, NADIR_ATTITUDE, _HEIGHT_M), truth


def perturb_sensor_values(frame: Frame, rng: Generator, max_yaw_error_deg: float = MAX_YAW_ERROR_DEG) -> Frame:
    """Return `frame` with uniform random errors added to its yaw and height."""
    yaw_error, height_error = rng.uniform(-1, 1, 2) * (math.radians(max_yaw_error_deg), MAX_HEIGHT_ERROR_FRACTION)
    if frame.attitude is None or frame.height_m is None:
        raise InputError("The benchmark needs frames with an attitude and a height.")
    attitude = rotate_about_vertical(frame.attitude, yaw_error)
    return replace(frame, attitude=attitude, height_m=frame.height_m * (1 + height_error))


def summarize_metrics(metrics: LocalizationMetrics) -> Row:
    counts = {
        "Frames": metrics.frame_count,
        "Positions": len(metrics.errors_m),
        "Found": metrics.found_count,
        "Misleading": metrics.misleading_count,
        "False fixes": metrics.false_fix_count,
    }
    if not metrics.errors_m:
        return counts
    return counts | {
        "Median error, m": np.median(metrics.errors_m),
        "RMS error, m": metrics.rms_error_m,
        "Median sigma, m": np.median(metrics.sigmas_m),
        "Inside the 95 % ellipse": f"{100 * metrics.inside_95_fraction:.0f} %",
    }


def run_script(main: Callable[..., None]) -> None:
    """Run `main` as a command, with the process settings and the error handling of `cmin`."""
    configure_process()
    try:
        typer.run(main)
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
