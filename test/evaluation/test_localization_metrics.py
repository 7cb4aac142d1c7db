"""The definitions of availability, a misleading position and a false fix."""

import numpy as np
import pytest

from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.geometry.position import LatLon
from cmin_ros.tracking.estimate import Estimate


@pytest.mark.parametrize("is_fix", [True, False])
@pytest.mark.parametrize(
    ("error_m", "sigma_m", "expected_misleading_count", "expected_false_fix_count"),
    [(11, 3, 0, 0), (12, 3, 1, 0), (51, 3, 1, 1), (51, 20, 0, 0)],
)
def test_metrics_classify_position_by_ellipse_and_error(
    is_fix, error_m, sigma_m, expected_misleading_count, expected_false_fix_count
):
    metrics = LocalizationMetrics()
    metrics.add_offset(np.array([error_m, 0.0]), sigma_m**2 * np.eye(2), is_fix)
    assert metrics.misleading_count == expected_misleading_count
    assert metrics.false_fix_count == expected_false_fix_count


def test_availability_counts_coasting_positions():
    metrics = LocalizationMetrics()
    metrics.add_offset(np.zeros(2), np.eye(2), is_fix=False)
    metrics.add_estimate(Estimate("lost"), LatLon(0, 0))
    assert metrics.availability == 0.5
