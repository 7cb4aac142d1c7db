"""Residual tests between independent sources, and the limits of a coast."""

import math
from dataclasses import dataclass

import numpy as np

from cmin_ros.geometry.local import compute_major_axis_sigma
from cmin_ros.maps.imagery import MapWindow
from cmin_ros.sensors.frame import VelocityInput
from cmin_ros.tracking.estimate import IntegrityAlert
from cmin_ros.tracking.kalman_filter import FILTER, VELOCITY, VELOCITY_INPUT_ERROR, PoseKalmanFilter
from cmin_ros.tracking.measurements import make_velocity_measurement
from cmin_ros.tracking.settings import TrackingSettings


@dataclass(frozen=True)
class IntegrityConfig:
    """All values are chosen."""

    max_mean_velocity_nis: float = 6.0  # three times the expected mean
    velocity_test_duration_s: float = 2.0  # time constant of that mean
    min_velocity_test_s: float = 2.0  # the input is used after this much comparison with a known velocity...
    max_velocity_test_sigma_mps: float = 3.0  # ...whose sigma is at most this. It scales with large footprints.
    disagreement_sigma_fraction: float = 0.4  # derived: the 95 % ellipse then reaches the position that odometry gives
    # Sigma per meter flown while the map contradicts the track. It covers odometry on a cloud layer at two thirds of
    # the height, and ends such a coast within about one footprint.
    contradiction_sigma_fraction: float = 0.15
    min_map_coverage: float = 0.5  # fraction of the footprint; a map with less cannot contradict the track
    min_map_contrast: float = 6.0  # nor can one with a lower standard deviation, in gray levels
    reference_footprint_m: float = 150.0  # tracking.max_coast_sigma_m scales with larger footprints


INTEGRITY = IntegrityConfig()


class IntegrityMonitor:
    """Test the velocity input against the image and odometry against the map, and decide whether a coast is valid.

    While there are fixes, the velocity input is only calibrated and tested, so it cannot affect them. It is fused on
    frames without a fix.

    Attributes:
        alerts: The tests that failed for the current frame, with their values.
    """

    def __init__(self, settings: TrackingSettings) -> None:
        self._settings = settings
        self.alerts: dict[IntegrityAlert, float] = {}
        self._mean_velocity_nis = self._velocity_test_s = 0.0
        self._fix_time_s: float | None = None
        self._fix_speed_mps = self._footprint_size_m = self._contradicted_distance_m = 0.0
        self._unverified_distance_m = 0.0  # flown during a search that has not finished
        self._match_covariance, self._disagreement_m = np.zeros((2, 2)), np.zeros(2)

    @property
    def unmodeled_covariance(self) -> np.ndarray:
        """The (2, 2) position covariance to add to the filter's.

        Consecutive frames see the same displaced shadows and roofs, so the last match's error does not average out.
        """
        sigma_m = INTEGRITY.contradiction_sigma_fraction * (self._contradicted_distance_m + self._unverified_distance_m)
        disagreement_m = INTEGRITY.disagreement_sigma_fraction * self._disagreement_m
        return self._match_covariance + sigma_m**2 * np.eye(2) + np.outer(disagreement_m, disagreement_m)

    @property
    def _footprint_scale(self) -> float:
        return max(self._footprint_size_m / INTEGRITY.reference_footprint_m, 1)

    @property
    def _is_velocity_consistent(self) -> bool:
        return self._mean_velocity_nis <= INTEGRITY.max_mean_velocity_nis

    def can_dead_reckon(self, motion: VelocityInput | None) -> bool:
        """Return whether there is a velocity input that agreed with the image, and a fix to continue from."""
        is_tested = self._velocity_test_s >= INTEGRITY.min_velocity_test_s
        return motion is not None and self._fix_time_s is not None and is_tested and self._is_velocity_consistent

    def reject_velocity_input(self) -> None:
        """Stop using the input until it has agreed with fixes again."""
        self._mean_velocity_nis = FILTER.chi_squared_gate

    def record_odometry_disagreement(self, displacement_m: np.ndarray) -> None:
        """Add the (2,) difference between the image's motion and the velocity input's. Either one may be right."""
        self._disagreement_m = self._disagreement_m + displacement_m

    def reset_track(self) -> None:
        self._fix_time_s = None

    def record_fix(
        self, time_s: float, speed_mps: float, footprint_size_m: float, match_covariance: np.ndarray
    ) -> None:
        self._fix_time_s, self._fix_speed_mps, self._footprint_size_m = time_s, speed_mps, footprint_size_m
        self._match_covariance, self._contradicted_distance_m = match_covariance, 0.0
        self._disagreement_m, self._unverified_distance_m = np.zeros(2), 0.0

    def process_velocity_input(
        self, kalman_filter: PoseKalmanFilter, motion: VelocityInput | None, has_fix: bool
    ) -> None:
        """Test the velocity input. If it passes, calibrate it on a frame with a fix, and otherwise fuse it."""
        if motion is None or self._fix_time_s is None:
            return
        measurement = make_velocity_measurement(kalman_filter, motion, is_fused=not has_fix)
        nis = kalman_filter.compute_nis(measurement)
        if has_fix:
            rate = -math.expm1(-min(kalman_filter.time_step_s / INTEGRITY.velocity_test_duration_s, 1))
            self._mean_velocity_nis += rate * (min(nis, 2 * FILTER.chi_squared_gate) - self._mean_velocity_nis)
            if kalman_filter.get_sigma(VELOCITY) <= self._footprint_scale * INTEGRITY.max_velocity_test_sigma_mps:
                self._velocity_test_s += kalman_filter.time_step_s
        elif nis > FILTER.chi_squared_gate:
            self.reject_velocity_input()
        if not self._is_velocity_consistent:
            self.alerts[IntegrityAlert.VELOCITY_MISMATCH] = self._mean_velocity_nis
        elif has_fix and nis <= FILTER.chi_squared_gate:
            kalman_filter.apply_measurement(measurement, VELOCITY_INPUT_ERROR)
        elif not has_fix and self.can_dead_reckon(motion):
            kalman_filter.apply_measurement(measurement)

    def record_match_failure(self, kalman_filter: PoseKalmanFilter, map_window: MapWindow, has_odometry: bool) -> None:
        """Interpret a frame without a match. Its distance widens the covariance, pending `resolve_match_failures`.

        Args:
            kalman_filter: Gives the distance flown since the previous frame.
            map_window: The map at the predicted footprint.
            has_odometry: Whether the image moved as the ground would, so that it should have matched.
        """
        is_map_informative = (
            map_window.valid.mean() >= INTEGRITY.min_map_coverage
            and map_window.rgb[map_window.valid].mean(axis=1).std() >= INTEGRITY.min_map_contrast
        )
        if is_map_informative and has_odometry:
            speed_mps = max(abs(kalman_filter.velocity), self._fix_speed_mps)
            self._unverified_distance_m += speed_mps * kalman_filter.time_step_s
        elif not is_map_informative and IntegrityAlert.MOTION_DISCONTINUITY in self.alerts:
            self.reject_velocity_input()  # without the map, either source may be the wrong one

    def resolve_match_failures(self, is_contradiction: bool) -> None:
        """Count the distance of the recorded failures as a contradiction, or discard it, once a search has finished."""
        self._contradicted_distance_m += is_contradiction * self._unverified_distance_m
        self._unverified_distance_m = 0.0

    def check_coast(self, time_s: float, covariance: np.ndarray, motion: VelocityInput | None) -> bool:
        """Return whether a coasting position with the published `covariance` is within the limits of sigma and time."""
        if self._fix_time_s is None:
            return False
        max_sigma_m = self._footprint_scale * self._settings.max_coast_sigma_m
        if self.can_dead_reckon(motion) and not self._contradicted_distance_m:
            max_sigma_m = max(max_sigma_m, self._settings.max_dead_reckoning_sigma_m)
        sigma_m, duration_s = compute_major_axis_sigma(covariance), time_s - self._fix_time_s
        limits = (
            (IntegrityAlert.COAST_SIGMA_LIMIT, sigma_m, max_sigma_m),
            (IntegrityAlert.COAST_TIME_LIMIT, duration_s, self._settings.max_coast_s),
        )
        if self._contradicted_distance_m:
            self.alerts[IntegrityAlert.MAP_CONTRADICTION] = self._contradicted_distance_m
        violations = {alert: value for alert, value, limit in limits if value > limit}
        self.alerts |= violations
        return not violations
