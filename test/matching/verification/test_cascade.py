"""The early exits of the cascade."""

import pytest

from cmin_ros.matching.verification.cascade import run_cascade
from cmin_ros.matching.verification.confidence_model import ConfidenceModel
from cmin_ros.matching.verification.features import FEATURE_NAMES, Features, Stage, list_calibration_keys


@pytest.mark.parametrize(
    ("stage_log_odds", "options", "expected_stage"),
    [
        ((10, 0, 0), {}, Stage.COARSE),
        ((-3, 0, 0), {}, Stage.COARSE),
        ((3,), {}, Stage.COARSE),
        ((3, 8, 0), {}, Stage.FINE),
        ((3, -2, 0), {}, Stage.FINE),
        ((3, 3), {}, Stage.FINE),
        ((3, 3, 0), {}, Stage.DINO),
        ((3, 3), {"last_stage": Stage.DINO}, Stage.DINO),
        ((3, 3, 0), {"required_log_odds": 1.0}, Stage.COARSE),
        ((3, 3, 0), {"required_log_odds": 14.0}, Stage.COARSE),
        ((10, 9, 0), {"tolerance": 1.0}, Stage.FINE),
    ],
)
def test_run_cascade_exits_at_the_first_decisive_or_last_calibrated_stage(stage_log_odds, options, expected_stage):
    stages = zip(Stage, stage_log_odds, strict=False)
    model = ConfidenceModel(
        {key: log_odds * key.endswith(".bias") for stage, log_odds in stages for key in list_calibration_keys(stage)}
    )
    features = Features(Stage.DINO, dict.fromkeys([*FEATURE_NAMES[Stage.DINO], "margin"], 1.0))
    assert run_cascade(features.limit_to, model, **options).stage is expected_stage
