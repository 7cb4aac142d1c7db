"""Altitude and climb rate, on a 10 m/s flight toward a 46 m hill."""

import math

import numpy as np
import pytest

from cmin_ros.geometry.attitude import NADIR_ATTITUDE
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.pipeline.settings import OutputSettings
from cmin_ros.tracking.estimate import PoseEstimate
from cmin_ros.tracking.settings import TerrainSettings
from cmin_ros.tracking.vertical_filter import VerticalFilter

TIMES_S = np.arange(0, 40, 0.2)
GROUND_M = 46 * np.sin(np.pi * TIMES_S / 80) ** 2
LEVEL_M = np.full(len(TIMES_S), 120.0)


def run_filter(altitudes_m, inputs_m, ground_m=GROUND_M, **terrain):
    """Return arrays of the altitude's error and sigma, and of the climb rate and its sigma."""
    rng, results = np.random.default_rng(0), []
    vertical_filter = VerticalFilter(TerrainSettings(**terrain), OutputSettings().ground_slope_sigma)
    for time_s, altitude_m, input_m, elevation_m in zip(TIMES_S, altitudes_m, inputs_m, ground_m, strict=True):
        lat, lon = LocalFrame(47, 8).to_lat_lon(EastNorth(10 * time_s, 0))
        height_m, offset_m = altitude_m - elevation_m + rng.normal(), elevation_m if "dem" in terrain else 0.0
        pose = PoseEstimate(lat, lon, np.eye(2), NADIR_ATTITUDE, 0, height_m, 1, np.array([10, 0]), np.eye(2), offset_m)
        estimate = vertical_filter.process_pose(time_s, pose, None if math.isnan(input_m) else input_m + rng.normal())
        sigmas = np.sqrt([estimate.altitude_variance, estimate.climb_variance])
        results.append((abs(estimate.altitude_m - altitude_m), sigmas[0], estimate.climb_mps, sigmas[1]))
    return np.transpose(results)


@pytest.mark.parametrize("inputs_m", [LEVEL_M, LEVEL_M - GROUND_M, 1.3 * LEVEL_M, math.nan * LEVEL_M])
def test_default_variance_covers_error_for_any_height_input(inputs_m):
    errors_m, sigmas_m, climbs_mps, climb_sigmas = run_filter(LEVEL_M, inputs_m)
    assert (errors_m < 2 * sigmas_m).all()
    assert (abs(climbs_mps) < 3 * climb_sigmas).all()


def test_altitude_follows_height_above_takeoff_under_default_settings():
    errors_m, *_ = run_filter(LEVEL_M, LEVEL_M)
    assert errors_m.max() < 2


@pytest.mark.parametrize(
    ("inputs_m", "terrain"), [(LEVEL_M, {"height_above": "takeoff"}), (LEVEL_M - GROUND_M, {"dem": "hills.tif"})]
)
def test_known_reference_level_removes_relief_variance(inputs_m, terrain):
    errors_m, sigmas_m, *_ = run_filter(LEVEL_M, inputs_m, **terrain)
    assert errors_m.max() < 2
    assert sigmas_m.max() < 5


def test_altitude_is_continuous_when_barometer_stops():
    errors_m, sigmas_m, *_ = run_filter(LEVEL_M, np.where(TIMES_S < 20, LEVEL_M, math.nan), height_above="takeoff")
    assert errors_m[TIMES_S < 21].max() < 4
    assert (errors_m < 2 * sigmas_m).all()


def test_climb_rate_converges_and_ignores_input_step():
    altitudes_m = 80 + 2 * TIMES_S
    _, _, climbs_mps, sigmas = run_filter(altitudes_m, altitudes_m + 30 * (TIMES_S > 20), height_above="takeoff")
    assert np.median(abs(climbs_mps - 2)) < 0.3
    assert abs(climbs_mps[TIMES_S > 3] - 2).max() < 3
    assert np.median(sigmas) < 1.5
