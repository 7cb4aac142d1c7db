"""Visual odometry: the pose of a view relative to a keyframe, from the descriptors that the map match also uses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cmin_ros.geometry.attitude import rotate_about_vertical, wrap_angle
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.coarse_search import compute_scores, find_peaks, sample_rotation_scales
from cmin_ros.matching.perspective import refine_by_optical_flow
from cmin_ros.matching.query_view import QueryView
from cmin_ros.matching.refinement import Alignment
from cmin_ros.matching.search_region import DESCRIPTOR_POSE_TOLERANCE
from cmin_ros.model.encoder import Encoder
from cmin_ros.tracking.estimate import IntegrityAlert
from cmin_ros.tracking.kalman_filter import FILTER, TILT_BIAS, VIEW_TILT, Measurement, PoseKalmanFilter
from cmin_ros.tracking.measurements import make_odometry_measurements


@dataclass(frozen=True)
class OdometryConfig:
    """All values are chosen."""

    min_features: tuple[tuple[str, float], ...] = (
        ("mean_similarity", 0.6),
        ("inlier_ratio", 0.5),
        ("peak_distinctness", 0.1),
        ("overlap", 0.25),
    )
    min_margin: float = 0.1  # of the highest peak over the second, at full overlap
    # An alignment without that margin needs this ranking score. Unrelated images have reached 0.9.
    min_score_without_margin: float = 1.1
    competitor_score_ratio: float = 0.5  # a second peak above this fraction of the first is refined too
    max_log_resolution_ratio: float = 0.5  # between view and keyframe
    keyframe_distance_footprints: float = 0.15  # a longer displacement triggers a new keyframe
    keyframe_pose_change: float = 0.2  # so does this much rotation, in radians, or change of log height
    keyframe_inlier_ratio: float = 0.85  # and so do fewer inliers: parallax would fail the next, longer step
    min_flow_inlier_ratio: float = 0.6  # of an alignment that only optical flow supports
    max_step_footprints: float = 0.5  # a longer step between two frames may leave too little overlap
    max_failure_count: int = 1  # consecutive failures that a keyframe survives, so one blurred frame does not end it


ODOMETRY = OdometryConfig()


@dataclass(frozen=True)
class Keyframe:
    """The reference view of odometry. Keeping it for several frames prevents small steps from accumulating error."""

    view: QueryView
    applied_tilt: complex = 0j  # the correction that it was rectified with

    def resample_view(self, encoder: Encoder, resolution_m: float) -> "Keyframe":
        """Return this keyframe encoded at a nearby `resolution_m`, since descriptors depend on scale."""
        view = self.view
        if not 0 < abs(math.log(resolution_m / view.ortho_image.resolution_m)) <= ODOMETRY.max_log_resolution_ratio:
            return self
        return replace(self, view=QueryView.from_footprint(encoder, view.footprint, view.height_m, resolution_m))

    def align_view(self, encoder: Encoder, view: QueryView, heading_range: float) -> Candidate | None:
        """Return `estimate_relative_pose`, retried with the image rotated to either side if `heading_range` allows."""
        relative, resolution_m = self.estimate_relative_pose(view, heading_range), view.ortho_image.resolution_m
        for angle in (2 * DESCRIPTOR_POSE_TOLERANCE, -2 * DESCRIPTOR_POSE_TOLERANCE):
            if relative is None and heading_range >= abs(angle):
                footprint = Footprint(view.footprint.image, rotate_about_vertical(view.footprint.attitude, angle))
                rotated_view = QueryView.from_footprint(encoder, footprint, view.height_m, resolution_m)
                relative = self.estimate_relative_pose(rotated_view, heading_range)
        return relative

    def estimate_relative_pose(self, view: QueryView, heading_range: float) -> Candidate | None:
        """Align `view` with the keyframe, within ±`heading_range` radians. Return None if it is poor or ambiguous."""
        patch = self.view.reference_patch
        resolution_ratio = view.ortho_image.resolution_m / patch.resolution_m
        if abs(math.log(resolution_ratio)) > ODOMETRY.max_log_resolution_ratio:
            return None
        rotation_scales = sample_rotation_scales(min(heading_range, DESCRIPTOR_POSE_TOLERANCE), 0) * resolution_ratio
        first, second = find_peaks(*compute_scores(view.features, patch.spectrum, rotation_scales), 2)
        # Scores decrease with the overlap, so a short displacement can outscore the true one. Refinement decides.
        peaks = (first, second) if second.score > ODOMETRY.competitor_score_ratio * first.score else (first,)
        candidates = [Candidate.from_peak(view, patch, peak) for peak in peaks]
        aligned = list(filter(_is_good_alignment, candidates))
        if not aligned or aligned[-1].is_distinct_from(best := aligned[0]):
            return None
        min_margin = ODOMETRY.min_margin * best.alignment.features["overlap"]
        has_margin = best is candidates[0] and first.score - second.score >= min_margin
        return best if has_margin or best.alignment.ranking_score >= ODOMETRY.min_score_without_margin else None

    def needs_replacement(self, relative: Candidate) -> bool:
        """Return whether the view of `relative` differs enough from the keyframe to become the next one."""
        distance = abs(relative.center - self.view.ortho_image.center) / self.view.footprint_size_m
        rotation = abs(wrap_angle(relative.heading - self.view.heading))
        pose_change = max(rotation, abs(math.log(relative.height_m / self.view.height_m)))
        return (
            distance > ODOMETRY.keyframe_distance_footprints
            or pose_change > ODOMETRY.keyframe_pose_change
            or relative.alignment.features["inlier_ratio"] < ODOMETRY.keyframe_inlier_ratio
        )


class VisualOdometry:
    """Feed relative poses to the filter, and keep track of whether they link the current frame to a fix.

    Attributes:
        last_alignment: The latest one that was applied.
        unfused_step_m: (2,) The latest frame's measured minus its predicted displacement, if that was not fused.
    """

    def __init__(self) -> None:
        self.keyframe: Keyframe | None = None
        self.last_alignment: Alignment | None = None
        self.unfused_step_m = self._unfused_innovation_m = np.zeros(2)  # the latter is since the keyframe
        self._failure_count = 0  # consecutive
        self._is_linked_to_fix = False  # of the keyframe

    @property
    def is_chain_valid(self) -> bool:
        """Whether unbroken odometry connects the last fix to the current frame."""
        return self._is_linked_to_fix and not self._failure_count

    @property
    def has_measurement(self) -> bool:
        """Whether the current frame was aligned with a keyframe."""
        return self.keyframe is not None and not self._failure_count

    def has_unexpected_failure(self, max_distance_m: float) -> bool:
        """Return whether alignment failed although a step of up to `max_distance_m` leaves enough overlap."""
        if self.keyframe is None or not self._failure_count:
            return False
        return max_distance_m < ODOMETRY.max_step_footprints * self.keyframe.view.footprint_size_m

    def align_view(self, encoder: Encoder, view: QueryView, heading_range: float) -> Candidate | None:
        """Align `view` with the keyframe, within ±`heading_range` radians. Return None if that fails."""
        if self.keyframe is None:
            return None
        self.keyframe = self.keyframe.resample_view(encoder, view.ortho_image.resolution_m)
        return self.keyframe.align_view(encoder, view, heading_range)

    def process_alignment(
        self, kalman_filter: PoseKalmanFilter, relative: Candidate | None, applied_tilt: complex, is_fused: bool
    ) -> dict[IntegrityAlert, float]:
        """Test a result of `align_view` or `predict_alignment` against the filter's prediction, and apply it.

        Args:
            kalman_filter: Receives the measurements.
            relative: The alignment. If its view has descriptors, that may become the next keyframe.
            applied_tilt: The correction that the view was rectified with.
            is_fused: If false, the displacement is only tested, because the velocity input provides it.

        Returns:
            The tests that failed. A discontinuity in the displacement also breaks the chain.
        """
        keyframe, alerts, self.unfused_step_m = self.keyframe, {}, np.zeros(2)
        if keyframe is None or relative is None:
            self.record_failure()
            return {}
        refined, distortion_fit = refine_by_optical_flow(relative)
        has_descriptors = relative.view.features.descriptors.size > 0
        flow_inlier_ratio = refined.alignment.features.get("flow_inlier_ratio", 0)
        if not has_descriptors and flow_inlier_ratio < ODOMETRY.min_flow_inlier_ratio:
            self.record_failure()
            return {}
        pose, distortion = make_odometry_measurements(
            kalman_filter, refined, distortion_fit, applied_tilt, keyframe.view, keyframe.applied_tilt
        )
        if (nis := kalman_filter.compute_nis(distortion)) > FILTER.chi_squared_gate:
            alerts[IntegrityAlert.ATTITUDE_MISMATCH] = nis
        pose = _apply_distortion(kalman_filter, distortion, nis, pose)
        if (nis := kalman_filter.compute_nis(pose, slice(2))) > FILTER.chi_squared_gate:
            alerts[IntegrityAlert.MOTION_DISCONTINUITY], self._is_linked_to_fix = nis, False
        if is_fused:
            kalman_filter.adapt_maneuver_noise(nis)
            kalman_filter.apply_pose_measurement(pose)
        else:
            self.unfused_step_m = pose.innovation[:2] - self._unfused_innovation_m
            self._unfused_innovation_m = pose.innovation[:2]
        self._failure_count, self.last_alignment = 0, relative.alignment
        if has_descriptors and keyframe.needs_replacement(relative):
            self.set_keyframe(kalman_filter, Keyframe(relative.view, applied_tilt), self._is_linked_to_fix)
        return alerts

    def record_failure(self) -> None:
        self._failure_count += 1

    def restart_if_broken(self, kalman_filter: PoseKalmanFilter, current: Keyframe) -> None:
        """After a frame without a fix, start a new chain at `current` if the keyframe is missing or keeps failing."""
        if self.keyframe is None or self._failure_count > ODOMETRY.max_failure_count:
            self.set_keyframe(kalman_filter, current, is_linked_to_fix=False)

    def set_keyframe(self, kalman_filter: PoseKalmanFilter, keyframe: Keyframe, is_linked_to_fix: bool) -> None:
        self.keyframe, self._failure_count, self._is_linked_to_fix = keyframe, 0, is_linked_to_fix
        self._unfused_innovation_m = np.zeros(2)
        kalman_filter.clone_keyframe_state()


def _apply_distortion(
    kalman_filter: PoseKalmanFilter, distortion: Measurement, nis: float, pose: Measurement
) -> Measurement:
    """Apply the distortion between two views, and return the `pose` measurement for the updated state.

    A true step of the tilt error also displaces the view by height times angle. An outlier without that displacement
    is a failure of the optical flow, and is discarded.
    """
    if nis > FILTER.chi_squared_gate:
        displacement, expected = pose.innovation[:2], kalman_filter.view_pose.height_m * distortion.innovation
        if math.dist(displacement, expected) > math.hypot(*displacement):
            return pose
        for axis in range(2):
            kalman_filter.add_step_variance(
                [TILT_BIAS.start + axis, VIEW_TILT.start + axis], math.hypot(*distortion.innovation)
            )
    kalman_filter.adapt_tilt_noise(nis)
    correction = kalman_filter.apply_measurement(distortion)
    return replace(pose, innovation=pose.innovation - pose.jacobian @ correction)


def _is_good_alignment(candidate: Candidate) -> bool:
    return all(candidate.alignment.features[name] >= minimum for name, minimum in ODOMETRY.min_features)
