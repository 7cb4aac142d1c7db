"""The verification cascade: run stages until the log-odds are decisive.

Tracking and relocalization run it on features that are computed on demand, and calibration on recorded ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, ConfidenceModel
from cmin_ros.matching.verification.features import Features, Stage


@dataclass(frozen=True)
class ExitThresholds:
    """The log-odds beyond which the cascade exits after a stage, when `ACCEPT_LOG_ODDS` are required."""

    reject_log_odds: float
    accept_log_odds: float  # scales with the required log-odds
    # A larger deficit also rejects. Measured on held-out views: the later stages add more to under a tenth of the
    # ambiguous correct matches.
    max_later_gain: float


@dataclass(frozen=True)
class CascadeConfig:
    coarse_exit: ExitThresholds = ExitThresholds(-2.0, 1.75 * ACCEPT_LOG_ODDS, 6.0)  # chosen
    fine_exit: ExitThresholds = ExitThresholds(-1.5, 1.3 * ACCEPT_LOG_ODDS, 5.5)  # chosen


CASCADE = CascadeConfig()


def run_cascade(
    get_features: Callable[[Stage], Features],
    model: ConfidenceModel,
    required_log_odds: float = ACCEPT_LOG_ODDS,
    last_stage: Stage | None = None,
    tolerance: float = 0.0,
) -> Features:
    """Return the features of the first stage whose log-odds are decisive, or those of the last stage.

    Args:
        get_features: Gives a match's features up to a stage, or up to the last available one if that is earlier.
        model: Scores the features of each stage.
        required_log_odds: Acceptance threshold.
        last_stage: No later stage runs. By default, the last one that `model` has coefficients for.
        tolerance: Log-odds by which the thresholds are widened. Calibration sets it, since its model is preliminary.
    """
    features = get_features(Stage.COARSE)
    for thresholds, next_stage in ((CASCADE.coarse_exit, Stage.FINE), (CASCADE.fine_exit, Stage.DINO)):
        lower = max(required_log_odds - thresholds.max_later_gain, thresholds.reject_log_odds) - tolerance
        upper = thresholds.accept_log_odds * required_log_odds / ACCEPT_LOG_ODDS + tolerance
        if next_stage > (last_stage or model.last_stage) or not lower < model.compute_log_odds(features) < upper:
            break
        features = get_features(next_stage)
    return features
