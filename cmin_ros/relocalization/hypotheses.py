"""Pose hypotheses, which accumulate the log-odds of weak matches over frames that odometry links."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cmin_ros.geometry.attitude import wrap_angle
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import CameraPose, LatLon
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.match import Match
from cmin_ros.relocalization.shards import Mosaic


@dataclass(frozen=True)
class HypothesisConfig:
    """All values are chosen."""

    max_count: int = 3
    min_log_odds: float = -1.0  # a hypothesis at or below this is dropped
    min_separation_footprints: float = 0.125  # closer hypotheses are duplicates
    max_residual: float = 0.06  # footprint sizes, radians and log height, between a match and the predicted pose
    # For a match within `max_residual`. Independent errors would justify 5, but wrong streets are straight too.
    agreement_log_odds: float = 3.0
    disagreement_log_odds: float = -2.0
    # A failed search is repeated after either of these.
    min_step_footprints: float = 0.15
    retry_interval_s: float = 3.0
    # A candidate with a lower ranking score is verified only in every nth search of a loss. On simulated frames of two
    # dates, 29 of 30 false candidates had a lower one, and 1 of 31 whose coarse log-odds exceeded 8.
    min_strong_score: float = 0.76
    weak_candidate_interval: int = 4


HYPOTHESES = HypothesisConfig()


@dataclass(frozen=True)
class PoseHypothesis:
    """One possible camera pose at the latest frame."""

    mosaic: Mosaic
    local_frame: LocalFrame
    pose: CameraPose
    log_odds: float  # accumulated over frames, without a search penalty
    match: Match | None  # of the latest frame, if it agrees with the predicted pose

    @classmethod
    def from_match(cls, mosaic: Mosaic, match: Match) -> "PoseHypothesis":
        return cls(mosaic, match.search.local_frame, match.candidate.pose, match.model_log_odds, match)

    @property
    def lat_lon(self) -> LatLon:
        return self.local_frame.to_lat_lon(self.pose.position)

    def rescore_match(self, search_penalty: float = 0.0) -> Match | None:
        """Return the latest frame's match, with the accumulated log-odds and `search_penalty`."""
        return self.match and replace(self.match, model_log_odds=self.log_odds, search_penalty=search_penalty)

    def apply_match(self, predicted: CameraPose, match: Match | None, new_ground_fraction: float) -> "PoseHypothesis":
        """Return this hypothesis at the next frame, given the match around the pose that odometry `predicted`.

        The change of log-odds is weighted by `new_ground_fraction`, because ground that was already in view would only
        repeat its earlier result, correct or not.
        """
        if match is None or not is_consistent(match.candidate, predicted):
            log_odds = self.log_odds + new_ground_fraction * HYPOTHESES.disagreement_log_odds
            return replace(self, pose=predicted, log_odds=log_odds, match=None)
        increment = max(match.model_log_odds + HYPOTHESES.agreement_log_odds, HYPOTHESES.disagreement_log_odds)
        log_odds = max(self.log_odds + new_ground_fraction * increment, match.model_log_odds)
        return replace(self, pose=match.candidate.pose, log_odds=log_odds, match=match)


def suppress_duplicates(hypotheses: list[PoseHypothesis], footprint_size_m: float) -> list[PoseHypothesis]:
    """Apply non-maximum suppression by position, and return the remaining hypotheses, best first."""
    kept: list[PoseHypothesis] = []
    for hypothesis in sorted(hypotheses, key=lambda one: -one.log_odds):
        distances_m = (abs(one.local_frame.to_east_north(hypothesis.lat_lon) - one.pose.position) for one in kept)
        if all(distance_m > HYPOTHESES.min_separation_footprints * footprint_size_m for distance_m in distances_m):
            kept.append(hypothesis)
    return kept


def prune_hypotheses(hypotheses: list[PoseHypothesis]) -> list[PoseHypothesis]:
    """Return those of `hypotheses`, which are sorted best first, that are propagated to the next frame."""
    return [one for one in hypotheses[: HYPOTHESES.max_count] if one.log_odds > HYPOTHESES.min_log_odds]


def is_consistent(candidate: Candidate, predicted: CameraPose) -> bool:
    """Return whether a candidate is within `max_residual` of the `predicted` pose."""
    east, north, heading, log_height = np.subtract(candidate.pose, predicted)
    distance_footprints = math.hypot(east, north) / candidate.view.footprint_size_m
    return max(distance_footprints, abs(wrap_angle(heading)), abs(log_height)) < HYPOTHESES.max_residual
