"""The state of a track, and the steps that update it with a frame's measurements. tracker.py sequences them."""

import copy
import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from cmin_ros.errors import BadFrame
from cmin_ros.geometry.attitude import get_heading
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import MapWindow
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.match import Match
from cmin_ros.matching.query_view import QueryView
from cmin_ros.matching.search_region import DESCRIPTOR_POSE_TOLERANCE
from cmin_ros.tracking.estimate import FailureReason, IntegrityAlert, PoseEstimate
from cmin_ros.tracking.integrity import IntegrityMonitor
from cmin_ros.tracking.kalman_filter import POSITION, VELOCITY, PoseKalmanFilter, SensorMeasurement
from cmin_ros.tracking.map_correction import MapCorrector
from cmin_ros.tracking.measurements import make_map_measurement
from cmin_ros.tracking.odometry import Keyframe, VisualOdometry
from cmin_ros.tracking.preprocessing import Observation
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import make_pose_estimate
from cmin_ros.tracking.state_machine import NEAR_MATCH_LOG_ODDS, PositionSource, TrackingStateMachine

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackConfig:
    """All values are chosen."""

    clock_reset_s: float = 2.0  # a frame that is older by more indicates a clock reset, not a late message
    max_extrapolation_s: float = 10.0  # of the position for the DEM lookup
    max_terrain_lookup_sigma_m: float = 100.0
    local_frame_radius_m: float = 15_000  # further from the origin, grid north deviates too much from true north
    conflict_distance_footprints: float = 0.2  # an accepted outlier that is further away reinitializes the filter
    speed_bound_sigmas: float = 3.0  # below the estimate, for the lower bound of the speed


TRACK = TrackConfig()


def is_near_match(match: Match | None) -> bool:
    """Return whether `match` is too strong to indicate that the map contradicts the track."""
    return match is not None and match.log_odds + max(match.prior_log_odds, 0) >= NEAR_MATCH_LOG_ODDS


class Track:
    """The filter, the odometry chain, the search history and the integrity tests since an initial position.

    Attributes:
        local_frame: Of the filter's positions. None until there is an initial position.
    """

    def __init__(self, settings: Settings, time_s: float | None = None) -> None:
        """`time_s` is that of the initial position. By default it is that of the next frame."""
        self.filter, self.odometry = PoseKalmanFilter(settings, EastNorth(0, 0), 0), VisualOdometry()
        self.state_machine, self.integrity = TrackingStateMachine(), IntegrityMonitor(settings.tracking)
        self.local_frame: LocalFrame | None = None
        self._settings, self._time_s, self._map_corrector = settings, time_s, MapCorrector()

    @property
    def min_speed_mps(self) -> float:
        return abs(self.filter.velocity) - TRACK.speed_bound_sigmas * self.filter.get_sigma(VELOCITY)

    def fork(self) -> "Track":
        """Return a copy that can be updated independently. It shares the immutable objects that are large."""
        shared = (
            self._settings,
            self._settings.tracking,
            self.local_frame,
            self.odometry.keyframe,
            self.odometry.last_alignment,
        )
        return copy.deepcopy(self, {id(item): item for item in shared})

    def reset_position(self, lat_lon: LatLon, sigma_m: float) -> None:
        self.local_frame = LocalFrame.from_rounded_origin(*lat_lon)
        self._reset_motion(self.local_frame.to_east_north(lat_lon) + self._settings.errors.map_offset, sigma_m)

    def predict_lat_lon(self, time_s: float) -> LatLon | None:
        """Return the approximate position for the DEM lookup, or None if it is too uncertain."""
        if self.local_frame is None or self.filter.get_sigma(POSITION) > TRACK.max_terrain_lookup_sigma_m:
            return None
        elapsed_s = 0.0 if self._time_s is None else min(max(time_s - self._time_s, 0), TRACK.max_extrapolation_s)
        return self.local_frame.to_lat_lon(self.filter.position + self.filter.velocity * elapsed_s)

    def predict_state(self, observation: Observation, hypothesis: tuple[PoseEstimate, float] | None) -> None:
        """Propagate the filter to the frame's time, from the relocalizer's `hypothesis` and its time if given."""
        time_s, self.integrity.alerts = observation.frame.time_s, {}
        self.state_machine.begin_frame()
        if hypothesis:
            self._time_s = time_s
            self._reinitialize_from_hypothesis(hypothesis[0], abs(time_s - hypothesis[1]), observation.sensors)
        elif self.local_frame:
            time_step_s = self._advance_clock(time_s)
            if abs(self.filter.position) > TRACK.local_frame_radius_m:
                lat_lon = self.local_frame.to_lat_lon(self.filter.position)
                self.local_frame = LocalFrame.from_rounded_origin(*lat_lon)
                self.filter.change_origin(self.local_frame.to_east_north(lat_lon))
            self.filter.predict(time_step_s, observation.sensors)

    def is_linked_to_fix(self, observation: Observation) -> bool:
        """Return whether visual odometry or the velocity input has measured the motion since a fix."""
        return self.odometry.is_chain_valid or self.integrity.can_dead_reckon(observation.frame.motion)

    def apply_odometry(self, observation: Observation, relative: Candidate | None) -> None:
        """Apply the frame's alignment with the keyframe, or the failure to find one."""
        motion = observation.frame.motion
        is_dead_reckoning = self.state_machine.state != "tracking" and self.integrity.can_dead_reckon(motion)
        self.integrity.alerts |= self.odometry.process_alignment(
            self.filter, relative, observation.applied_tilt, not is_dead_reckoning
        )
        self.integrity.record_odometry_disagreement(self.odometry.unfused_step_m)

    def apply_unmatched_frame(self, observation: Observation, view: QueryView, map_window: MapWindow | None) -> None:
        """Update odometry and the integrity tests for a frame without a fix. `record_search_result` must follow.

        Args:
            observation: The frame.
            view: Its view, which may become the keyframe.
            map_window: The map at the predicted footprint. None if the frame nearly matched it.
        """
        if map_window:
            is_continuous = IntegrityAlert.MOTION_DISCONTINUITY not in self.integrity.alerts
            self.integrity.record_match_failure(
                self.filter, map_window, self.odometry.has_measurement and is_continuous
            )
        self.odometry.restart_if_broken(self.filter, Keyframe(view, observation.applied_tilt))

    def record_search_result(self, match: Match | None) -> None:
        """Record a result that is not applied to the filter. It covers all unmatched frames since the previous one."""
        self.integrity.resolve_match_failures(is_contradiction=not is_near_match(match))
        if match is None or not match.is_accepted:
            self.state_machine.record_failure(match)

    def apply_match(self, observation: Observation, match: Match) -> FailureReason | None:
        """Apply an accepted match to the filter. Return why it is not a fix, if it is not."""
        if self.state_machine.state != "tracking":
            self._map_corrector.discount_unconfirmed_tilt(self.filter)
        candidate, footprint_size_m = match.candidate, match.candidate.view.footprint_size_m
        measurement = make_map_measurement(self.filter, candidate, observation.applied_tilt)
        is_distant = np.hypot(*measurement.innovation[:2]) > TRACK.conflict_distance_footprints * footprint_size_m
        is_rotated = abs(measurement.innovation[2]) > DESCRIPTOR_POSE_TOLERANCE
        is_linked = self.is_linked_to_fix(observation)
        if (is_distant and self.filter.is_outlier(measurement)) or (is_rotated and not is_linked):
            self._reset_motion(candidate.position, footprint_size_m)
            if is_linked:
                return FailureReason.ODOMETRY_CONFLICT
            self.filter.predict(0, observation.sensors)
            if is_rotated and observation.sensors.heading is not None:
                self.filter.reset_compass_bias(candidate.heading - observation.sensors.heading, observation.sensors)
            measurement = make_map_measurement(self.filter, candidate, observation.applied_tilt)
        elif not self.odometry.has_measurement and self.state_machine.is_initialized:
            self.filter.adapt_maneuver_noise(self.filter.compute_nis(measurement, slice(2)))
        self.filter.apply_pose_measurement(measurement)
        self._map_corrector.apply_distortion(self.filter, candidate, observation.applied_tilt)
        if not self.odometry.is_chain_valid or self.state_machine.failure_count:
            keyframe = Keyframe(candidate.view, observation.applied_tilt)
            self.odometry.set_keyframe(self.filter, keyframe, is_linked_to_fix=True)
        self.integrity.record_fix(
            observation.frame.time_s, abs(self.filter.velocity), footprint_size_m, candidate.covariance[:2, :2]
        )
        self.state_machine.record_fix()
        return None

    def finish_frame(self, observation: Observation, has_fix: bool) -> PoseEstimate | None:
        """Apply the velocity input, update the tracking state, and return the position to publish, if any."""
        frame, position = observation.frame, None
        self.integrity.process_velocity_input(self.filter, frame.motion, has_fix)
        if self.local_frame and (has_fix or self.is_linked_to_fix(observation)):
            position = make_pose_estimate(
                self.filter, self.local_frame, observation.attitude, observation.sensors, self._settings
            )
            position = replace(position, covariance=position.covariance + self.integrity.unmodeled_covariance)
            if not has_fix and not self.integrity.check_coast(frame.time_s, position.covariance, frame.motion):
                position = None
        self.state_machine.update_state(has_fix, can_coast=position is not None)
        return position

    def _advance_clock(self, time_s: float) -> float:
        """Return the time step to a frame, handling timestamps that repeat or decrease."""
        time_step_s = 0.0 if self._time_s is None else time_s - self._time_s
        if time_step_s <= 0 and self.state_machine.is_initialized:
            if time_step_s < -TRACK.clock_reset_s:
                _log.warning("Time went back by %.1f s: restarting the track at its last position.", -time_step_s)
                self._reset_motion(self.filter.position, TRACK.local_frame_radius_m)
            elif time_step_s < 0:
                raise BadFrame(f"The frame is {-time_step_s:.3f} s older than the one before it.")
            else:  # a stuck or coarse clock does not mean that the vehicle stood still: allow for one second of flight
                sigma_m = math.hypot(self.filter.get_sigma(POSITION), self._settings.tracking.max_speed_mps)
                self.filter.reset_motion(self.filter.position, sigma_m)
        self._time_s = time_s
        return max(time_step_s, 0)

    def _reinitialize_from_hypothesis(self, pose: PoseEstimate, age_s: float, sensors: SensorMeasurement) -> None:
        self.reset_position(pose.lat_lon, math.sqrt(np.trace(pose.covariance)))
        self.filter.predict(age_s, sensors)
        self.filter.apply_stale_measurement(get_heading(pose.attitude), pose.height_m, age_s)
        self.state_machine.reset_history(PositionSource.NEW_HYPOTHESIS)

    def _reset_motion(self, position: EastNorth, sigma_m: float) -> None:
        """Reinitialize motion, odometry and search history. The filter keeps its estimates of the sensor biases."""
        self.filter.reset_motion(position, sigma_m)
        self.odometry = VisualOdometry()
        self.integrity.reset_track()
        self.state_machine.reset_history(PositionSource.INITIAL_POSITION)
