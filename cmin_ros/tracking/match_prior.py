"""The prior log-odds of a match: a false match rarely lies where the filter predicts the camera."""

import math
from dataclasses import dataclass

import numpy as np

from cmin_ros.matching.match import Match
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, compute_failure_penalty
from cmin_ros.tracking.kalman_filter import PoseKalmanFilter
from cmin_ros.tracking.measurements import make_map_measurement
from cmin_ros.tracking.state_machine import PositionSource, TrackingStateMachine


@dataclass(frozen=True)
class MatchPriorConfig:
    max_log_odds: float = ACCEPT_LOG_ODDS  # chosen: when odometry or the relocalizer gave the prediction
    max_motion_model_log_odds: float = 2.5  # chosen: when only the motion model did
    min_sigma_footprints: float = 0.01  # chosen


MATCH_PRIOR = MatchPriorConfig()


def compute_prior_log_odds(
    kalman_filter: PoseKalmanFilter,
    state_machine: TrackingStateMachine,
    is_odometry_valid: bool,
    applied_tilt: complex,
    match: Match,
) -> float:
    """Return the log-likelihood ratio of the match's position, clipped to be non-negative, minus the failure penalty.

    The ratio compares the filter's Gaussian prediction with a uniform distribution over the search region.
    """
    candidate = match.candidate
    measurement = make_map_measurement(kalman_filter, candidate, applied_tilt)
    penalty = 0.0 if is_odometry_valid else compute_failure_penalty(state_machine.low_score_count)
    if not state_machine.is_initialized or kalman_filter.is_outlier(measurement):
        return -penalty
    innovation, min_sigma_m = (
        measurement.innovation[:2],
        MATCH_PRIOR.min_sigma_footprints * candidate.view.footprint_size_m,
    )
    covariance = kalman_filter.compute_innovation_covariance(measurement)[:2, :2] + min_sigma_m**2 * np.eye(2)
    log_density = -innovation @ np.linalg.solve(covariance, innovation) / 2
    log_density -= math.log(math.tau * math.sqrt(np.linalg.det(covariance)))
    search_area_m2 = (2 * match.search.compute_radius_m(candidate.view.height_m)) ** 2
    is_measured = is_odometry_valid or state_machine.position_source is PositionSource.NEW_HYPOTHESIS
    maximum = MATCH_PRIOR.max_log_odds if is_measured else MATCH_PRIOR.max_motion_model_log_odds
    return float(np.clip(log_density + math.log(search_area_m2), 0, maximum)) - penalty
