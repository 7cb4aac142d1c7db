"""The search policy: pure functions from the filter's prediction and the track's history to a search region."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from cmin_ros.geometry.attitude import replace_heading
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.matching.search_region import (
    DESCRIPTOR_POSE_TOLERANCE,
    MAX_CALIBRATED_RADIUS_FOOTPRINTS,
    MIN_RADIUS_FOOTPRINTS,
    SearchRegion,
)
from cmin_ros.matching.verification.features import Stage
from cmin_ros.tracking.kalman_filter import HEADING, LOG_HEIGHT, PoseKalmanFilter
from cmin_ros.tracking.preprocessing import Observation


@dataclass(frozen=True)
class SearchPolicyConfig:
    """All values are chosen."""

    position_sigmas: float = 3.0
    pose_sigmas: float = 2.0  # of heading and log height; refinement converges from further away
    max_radius_footprints: float = 4.0  # beyond it, only the relocalizer searches
    wide_search_interval: int = 4  # failed searches per cycle of EXHAUSTIVE and MAX_RADIUS
    max_exhaustive_interval: int = 16  # the interval of EXHAUSTIVE grows to this during a long loss
    unlikely_search_interval: int = 32  # replaces both intervals while a match is unlikely
    coasting_dino_interval: int = 4  # failed searches of a coast per search that may run the DINOv2 stage
    exhaustive_log_height_range: float = 0.5


SEARCH_POLICY = SearchPolicyConfig()


class SearchMode(Enum):
    PREDICTED = auto()  # as far as the filter's covariance requires
    RELAXED_POSE = auto()  # also over all headings and heights that one view covers, in case a sensor has jumped
    FULL_WINDOW = auto()  # RELAXED_POSE, in at least one calibrated window
    MAX_RADIUS = auto()  # RELAXED_POSE at the maximum radius, in case the initial position was wrong
    EXHAUSTIVE = auto()  # all headings and a wide range of heights, in one window


def select_search_mode(
    is_odometry_valid: bool,
    failure_count: int,
    searches_since_exhaustive: int,
    has_hypothesis: bool,
    is_match_unlikely: bool = False,
    has_relocalizer: bool = False,
) -> SearchMode:
    """Return the mode of the next search.

    Args:
        is_odometry_valid: Whether unbroken odometry connects the last fix to this frame.
        failure_count: Failed searches since the last fix or reinitialization.
        searches_since_exhaustive: Searches without valid odometry since the last exhaustive search or fix.
        has_hypothesis: Whether the relocalizer initialized this frame. That defers an exhaustive search by one frame.
        is_match_unlikely: Whether the view is too small, or failed to match even an overlapping keyframe, as in cloud
            or over water. Wide searches are then rare.
        has_relocalizer: Whether the relocalizer searches too, which replaces MAX_RADIUS.
    """
    if is_odometry_valid:
        return SearchMode.RELAXED_POSE if failure_count % 2 else SearchMode.PREDICTED
    cycle = SEARCH_POLICY.wide_search_interval
    exhaustive_interval = min(max(cycle, failure_count // 2), SEARCH_POLICY.max_exhaustive_interval)
    if is_match_unlikely:
        cycle = exhaustive_interval = SEARCH_POLICY.unlikely_search_interval
    if searches_since_exhaustive + 1 >= exhaustive_interval + has_hypothesis:
        return SearchMode.EXHAUSTIVE
    is_max_radius_due = failure_count % cycle == cycle // 2 and not has_relocalizer
    return SearchMode.MAX_RADIUS if is_max_radius_due else SearchMode.FULL_WINDOW


def is_delegated_to_relocalizer(mode: SearchMode, failure_count: int) -> bool:
    """Return whether one window suffices while the relocalizer searches too. The first cycle covers the sigma."""
    return mode is not SearchMode.EXHAUSTIVE and failure_count >= SEARCH_POLICY.wide_search_interval


def select_last_stage(is_coasting: bool, failure_count: int) -> Stage:
    """Return the last verification stage. DINOv2 takes as long as 25 frames, so a short coast does without it."""
    is_due = (failure_count + 1) % SEARCH_POLICY.coasting_dino_interval == 0
    return Stage.DINO if is_due or not is_coasting else Stage.FINE


def predict_search(kalman_filter: PoseKalmanFilter, local_frame: LocalFrame, observation: Observation) -> SearchRegion:
    """Return one calibrated window around the predicted pose. Raises BadFrame if the image shows too little ground."""
    pose = kalman_filter.view_pose
    return SearchRegion(
        local_frame,
        pose.position,
        Footprint(observation.image, replace_heading(observation.attitude, pose.heading)),
        pose.height_m,
        heading_range=min(SEARCH_POLICY.pose_sigmas * kalman_filter.get_sigma(HEADING), math.pi),
        log_height_range=SEARCH_POLICY.pose_sigmas * kalman_filter.get_sigma(LOG_HEIGHT),
    )


def limit_to_one_window(search: SearchRegion) -> SearchRegion:
    """Return the part of `search` that one view and one calibrated window cover."""
    return replace(
        search,
        radius_limits_footprints=(search.radius_limits_footprints[0], MAX_CALIBRATED_RADIUS_FOOTPRINTS),
        heading_range=min(search.heading_range, DESCRIPTOR_POSE_TOLERANCE),
        log_height_range=min(search.log_height_range, DESCRIPTOR_POSE_TOLERANCE),
    )


def plan_search(predicted: SearchRegion, position_sigma_m: float, mode: SearchMode) -> SearchRegion:
    """Resize the result of `predict_search` for `mode`."""
    config, sigma_radius_m = SEARCH_POLICY, SEARCH_POLICY.position_sigmas * position_sigma_m
    pose_range, one_window = DESCRIPTOR_POSE_TOLERANCE, MAX_CALIBRATED_RADIUS_FOOTPRINTS
    radius_m, min_radius_footprints, min_heading_range, min_log_height_range = {
        SearchMode.PREDICTED: (sigma_radius_m, MIN_RADIUS_FOOTPRINTS, 0.0, 0.0),
        SearchMode.RELAXED_POSE: (sigma_radius_m, MIN_RADIUS_FOOTPRINTS, pose_range, pose_range),
        SearchMode.FULL_WINDOW: (sigma_radius_m, one_window, pose_range, pose_range),
        SearchMode.MAX_RADIUS: (math.inf, one_window, pose_range, pose_range),
        SearchMode.EXHAUSTIVE: (0.0, one_window, math.pi, config.exhaustive_log_height_range),
    }[mode]
    return replace(
        predicted,
        radius_m=radius_m,
        radius_limits_footprints=(min_radius_footprints, config.max_radius_footprints),
        heading_range=max(predicted.heading_range, min_heading_range),
        log_height_range=max(predicted.log_height_range, min_log_height_range),
    )
