"""The fault counts and sensor warnings that `cmin track` prints."""

import math

import numpy as np
import pytest

from cmin_ros.evaluation.fault_summary import FaultSummary
from cmin_ros.geometry.attitude import NADIR_ATTITUDE, rotate_about_vertical
from cmin_ros.geometry.camera import Camera
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.estimate import Estimate, IntegrityAlert, PoseEstimate
from cmin_ros.tracking.settings import ErrorSettings

FRAME = Frame(0, np.zeros((48, 64, 3), np.uint8), Camera.from_focal_length(64, 48, 50), NADIR_ATTITUDE, 100)


def format_warnings(heading_errors_deg, height_m=100):
    summary = FaultSummary(ErrorSettings())
    for error_deg in heading_errors_deg:
        attitude = rotate_about_vertical(NADIR_ATTITUDE, math.radians(error_deg))
        summary.add_estimate(Estimate("tracking", PoseEstimate(0, 0, np.eye(2), attitude, 0.01, height_m, 1)), FRAME)
    return summary.format_warnings()


def test_fault_summary_gives_count_and_maximum_of_alert():
    summary = FaultSummary(ErrorSettings())
    for sigma_m in (16, 21, 18):
        summary.add_estimate(Estimate("lost", alerts={IntegrityAlert.COAST_SIGMA_LIMIT: sigma_m}), FRAME)
    (line,) = summary.format_counts()
    assert line.startswith("3 x coast_sigma_limit, up to 21.0 m")


@pytest.mark.parametrize(
    ("heading_errors_deg", "height_m", "expected_text"),
    [
        ([175, -175], 100, "rotated by 180 deg"),
        ([-85, -99], 100, "rotated by 90 deg"),
        ([40, 40], 100, "40 deg: calibrate the compass"),
        ([0], 60, "+40 m"),
    ],
)
def test_fault_summary_warning_names_probable_cause(heading_errors_deg, height_m, expected_text):
    (warning,) = format_warnings(heading_errors_deg, height_m)
    assert expected_text in warning


def test_fault_summary_ignores_isolated_inconsistency():
    assert format_warnings([40] + [0] * 19) == []
