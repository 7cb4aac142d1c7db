"""The confidence model."""

import math

import pytest

from cmin_ros.errors import InputError
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, ConfidenceModel
from cmin_ros.matching.verification.features import FEATURE_NAMES, Features, Stage


def test_zero_margin_limits_log_odds_to_zero(encoder):
    """Two candidates with equal scores are equally likely, whatever the other features are."""
    model = ConfidenceModel(encoder.checkpoint.calibration)
    values = dict.fromkeys([*FEATURE_NAMES[Stage.COARSE], "margin"], 20.0)
    assert model.compute_log_odds(Features(Stage.COARSE, values)) > ACCEPT_LOG_ODDS
    assert model.compute_log_odds(Features(Stage.COARSE, values | {"margin": 0})) == 0


def test_small_overlap_with_a_high_peak_to_sidelobe_ratio_is_rejected(encoder):
    """A false match at the map's edge: 92 tokens overlap, and their ratio of 62 is above that of most true matches."""
    values = {
        "mean_similarity": 0.24,
        "log_likelihood": 0.62,
        "overlap": 0.5,
        "log_token_count": math.log(93),
        "scaled_peak_to_sidelobe": 62 * math.sqrt(93),
        "peak_z_score": 1.84,
        "margin": 0.26,
    }
    model = ConfidenceModel(encoder.checkpoint.calibration)
    assert model.compute_log_odds(Features(Stage.COARSE, values)) < ACCEPT_LOG_ODDS


def test_stored_calibration_keeps_its_own_features():
    model = ConfidenceModel({"coarse.inlier_ratio": 4.0, "coarse.log_search_size": -0.5, "coarse.bias": -1.0})
    features = Features(Stage.FINE, {"inlier_ratio": 0.75, "log_search_size": 2.0, "mean_similarity": 9.0})
    assert model.predict_log_odds(features) == 1


@pytest.mark.parametrize("calibration", [{}, {"coarse.unknown": 1.0, "coarse.bias": 0.0}, {"fine.bias": 0.0}])
def test_confidence_model_rejects_an_unusable_calibration(calibration):
    with pytest.raises(InputError, match="cmin calibrate"):
        ConfidenceModel(calibration)
