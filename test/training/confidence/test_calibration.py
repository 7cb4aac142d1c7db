"""Fitting and evaluation of the confidence model."""

from dataclasses import replace

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, ConfidenceModel
from cmin_ros.matching.verification.features import FEATURE_NAMES, Features, Stage
from cmin_ros.training.confidence import calibration
from cmin_ros.training.confidence.config import CALIBRATION
from cmin_ros.training.confidence.samples import CalibrationSet
from helpers.training_data import no_progress


def test_collect_samples_is_independent_of_worker_count(synthetic_scenes, encoder, monkeypatch):
    monkeypatch.setattr(calibration, "CALIBRATION", replace(CALIBRATION, views_per_mosaic=2))

    def collect_features(worker_count):
        monkeypatch.setattr(calibration, "get_worker_count", lambda: worker_count)
        model = ConfidenceModel(encoder.checkpoint.calibration)
        samples = calibration.collect_samples(encoder, model, synthetic_scenes, 3, 0, no_progress)
        assert samples.view_count == 3
        return np.concatenate([features.to_array() for features in samples.positives + samples.negatives])

    assert collect_features(2) == pytest.approx(collect_features(1), abs=1e-3)


@pytest.mark.parametrize("stage", [Stage.FINE, Stage.DINO])
@pytest.mark.parametrize(("sample_count", "is_fitted"), [(10, False), (200, True)])
def test_fit_includes_a_later_stage_only_with_enough_samples(stage, sample_count, is_fitted):
    rng, names = np.random.default_rng(0), FEATURE_NAMES[stage]
    expected_last_stage = Stage(stage - (not is_fitted))

    def generate_samples(is_positive):
        """Only the last feature separates the classes well."""
        rows = rng.normal(1 + 0.3 * is_positive, 1, (400, len(names)))
        rows[:, -1] += 4 * is_positive
        return [
            Features(Stage(stage - (index >= sample_count)), dict(zip(names, row, strict=True), margin=1))
            for index, row in enumerate(rows)
        ]

    training_set, test_set = (CalibrationSet(generate_samples(True), generate_samples(False), 400) for _ in range(2))
    model = ConfidenceModel(calibration.fit_coefficients(training_set))
    assert model.last_stage is expected_last_stage
    metrics = calibration.compute_calibration_metrics(test_set, model)
    assert (metrics.true_positive_count > 80) == is_fitted
    assert metrics.false_positive_count == 0
    assert metrics.negative_log_odds.max() < ACCEPT_LOG_ODDS


def test_fit_rejects_weights_that_match_too_few_views():
    with pytest.raises(InputError, match="match only 0 of 48 views"):
        calibration.fit_coefficients(CalibrationSet(view_count=48))
