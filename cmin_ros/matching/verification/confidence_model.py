"""The confidence model, which maps verification features to log-odds, and its multiple-comparison corrections."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scipy.special import logsumexp

from cmin_ros.errors import InputError
from cmin_ros.matching.verification.features import FEATURE_NAMES, UNFITTED_FEATURE_NAMES, Features, Stage

ACCEPT_LOG_ODDS = math.log(200)  # a fix requires odds of 200 to 1


@dataclass(frozen=True)
class ConfidenceConfig:
    log_odds_per_margin: float = 60.0  # chosen
    # The false-match risk of a distant window, relative to a calibration window. Those contain the neighborhood of the
    # true position, where aliasing is most frequent. Measured on held-out imagery.
    distant_window_risk: float = 0.2
    max_failure_penalty: float = 3.0  # log-odds; chosen: divides the odds by at most about 20


CONFIDENCE = ConfidenceConfig()


class ConfidenceModel:
    """One logistic regression for each stage, with the coefficients that `cmin calibrate` stores in a checkpoint.

    Attributes:
        last_stage: The last stage that has coefficients. Only the coarse stage is required.
    """

    def __init__(self, calibration: Mapping[str, float]) -> None:
        self._coefficients: dict[Stage, dict[str, float]] = {}  # by feature name, and "bias"
        for stage in Stage:
            prefix = f"{stage.name.lower()}."
            if f"{prefix}bias" not in calibration:
                break
            self._coefficients[stage] = {
                key.removeprefix(prefix): value for key, value in calibration.items() if key.startswith(prefix)
            }
        names = {name for coefficients in self._coefficients.values() for name in coefficients}
        if not names or names - {*FEATURE_NAMES[Stage.DINO], *UNFITTED_FEATURE_NAMES, "bias"}:
            raise InputError("The checkpoint in model.weights is not calibrated: run `cmin calibrate` on it.")
        self.last_stage = max(self._coefficients)

    def predict_log_odds(self, features: Features) -> float:
        """Return the regression's log-odds, for a window with a prior probability of 0.5 of containing the view."""
        values, coefficients = (
            {**features.values, "bias": 1.0},
            self._coefficients[min(features.stage, self.last_stage)],
        )
        return float(sum(coefficient * values[name] for name, coefficient in coefficients.items()))

    def compute_log_odds(self, features: Features) -> float:
        """Return the predicted log-odds, bounded by the margin: two peaks with equal scores are equally likely."""
        return min(self.predict_log_odds(features), CONFIDENCE.log_odds_per_margin * features.values["margin"])


def compute_false_match_multiplier(window_count: float) -> float:
    """Return the false-match risk of a search over `window_count` calibrated windows, relative to one."""
    return 1 + CONFIDENCE.distant_window_risk * max(window_count - 1, 0)


def compute_search_penalty(competitor_log_odds: Iterable[float], false_match_multiplier: float = 1.0) -> float:
    """Return the log-odds to subtract from a match for the size of its search and for its verified competitors."""
    return float(logsumexp([math.log(false_match_multiplier), *competitor_log_odds]))


def compute_failure_penalty(failure_count: int) -> float:
    """Return the log-odds to subtract from a match after `failure_count` failed searches.

    This is a multiple-comparison correction: each search is another opportunity for a false match.
    """
    return min(math.log1p(failure_count), CONFIDENCE.max_failure_penalty)
