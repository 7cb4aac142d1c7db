"""RDS and MA@K."""

import math

import pytest

from cmin_ros.evaluation.datasets.ul14 import read_ul14
from cmin_ros.evaluation.heads import Prediction
from cmin_ros.evaluation.metrics import compute_rds, evaluate_localization
from helpers.evaluation import LOCAL_FRAME, TRUE_POSITION


def test_compute_rds_matches_definition():
    assert compute_rds([30, -40], [300, 200]) == pytest.approx(100 * math.exp(-10 * math.sqrt((0.01 + 0.04) / 2)))


def test_evaluate_localization_counts_missing_predictions_as_failures(ul14_root):
    accepted = [Prediction(LOCAL_FRAME.to_lat_lon(TRUE_POSITION + error_m), True) for error_m in (4, 60j)]
    predictions = iter([*accepted, None, None])
    metrics = evaluate_localization(read_ul14(ul14_root)[:1] * 4, lambda task: next(predictions)).metrics
    expected_rds = (compute_rds([4, 0], [360, 360]) + compute_rds([0, 60], [360, 360])) / 4
    assert metrics["MA@3"] == 0
    assert metrics["MA@5"] == 25
    assert metrics["MA@50"] == 25
    assert metrics["accepted"] == 50
    assert metrics["accepted, over 50 m off"] == 25
    assert metrics["RDS"] == pytest.approx(expected_rds, abs=0.05)
    assert metrics["mean error, m"] == pytest.approx(32, abs=0.05)
    assert metrics["mean latitude error, deg"] == pytest.approx(30 / 111_170, rel=0.01)
