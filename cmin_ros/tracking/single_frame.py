"""Localization of one frame from a prior position, without odometry or a motion model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.common.timing import StageTimer
from cmin_ros.geometry.attitude import replace_heading
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.match import Match
from cmin_ros.matching.search_region import SearchRegion
from cmin_ros.model.encoder import Encoder
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.diagnostics import get_rejection_reason
from cmin_ros.tracking.estimate import Estimate, FailureReason, PoseEstimate
from cmin_ros.tracking.kalman_filter import (
    HEADING,
    LOG_HEIGHT,
    POSITION,
    VELOCITY,
    PoseKalmanFilter,
    SensorMeasurement,
)
from cmin_ros.tracking.matcher_factory import create_matcher
from cmin_ros.tracking.measurements import make_map_measurement
from cmin_ros.tracking.preprocessing import FramePreprocessor, Observation
from cmin_ros.tracking.search_policy import predict_search
from cmin_ros.tracking.settings import Settings

_UNINFORMATIVE_SIGMA_M = 1e4

SearchAdjustment = Callable[[SearchRegion], SearchRegion]


@dataclass(frozen=True)
class FrameMatch:
    """The estimate for one frame, with its best match whether or not that is accepted."""

    estimate: Estimate
    match: Match | None = None  # its coordinates are the map's, so they include errors.map_east_m and map_north_m
    lat_lon: LatLon | None = None  # the best match's point under the camera, corrected for that offset


class SingleFrameLocalizer:
    """Localize independent frames. Only the encoded map and the result of the mirror check are kept between them."""

    def __init__(
        self,
        imagery: Imagery,
        encoder: Encoder,
        settings: Settings,
        verify: bool = True,
        preprocessor: FramePreprocessor | None = None,
    ) -> None:
        """With `verify` false the weights need no calibration, and no match is accepted.

        Localizers that are given the same `preprocessor` log each missing input only once.
        """
        self._matcher = create_matcher(imagery, encoder, settings.model, verify)
        self._settings, self._preprocessor = settings, preprocessor or FramePreprocessor(settings.terrain)

    def locate(self, frame: Frame, prior: LatLon) -> Estimate:
        """Search within one footprint size of `prior` along each axis. Raises BadFrame."""
        return self.match_frame(frame, prior).estimate

    def match_frame(
        self,
        frame: Frame,
        prior: LatLon,
        adjust_search: SearchAdjustment = lambda search: search,
        local_frame: LocalFrame | None = None,
    ) -> FrameMatch:
        """Search around `prior`. With a DEM, repeat an accepted search with the terrain at its result.

        Args:
            frame: The frame to localize.
            prior: Approximate true position of the point under the camera.
            adjust_search: Changes the default search region.
            local_frame: The coordinates of the match. By default, the frame nearest to `prior`.

        Raises:
            BadFrame: The frame is invalid.
        """
        self._matcher.timer = timer = StageTimer()

        def search_around(position: LatLon) -> FrameMatch:
            observation = self._preprocessor.preprocess_frame(frame, position)
            if observation.is_blank:
                return FrameMatch(make_failed_estimate(FailureReason.BLANK_IMAGE, None, timer))
            search = adjust_search(create_single_frame_search(observation, position, self._settings, local_frame))
            timer.record_stage("rectify")
            match = self._matcher.find_match(search)
            map_offset = self._settings.errors.map_offset
            lat_lon = search.local_frame.to_lat_lon(match.candidate.position - map_offset) if match else None
            return FrameMatch(estimate_single_frame(match, observation.sensors, self._settings, timer), match, lat_lon)

        result = search_around(prior)
        position = result.estimate.position
        return search_around(position.lat_lon) if position and self._settings.terrain.dem else result

    def close(self) -> None:
        self._matcher.map_features.close()


def create_single_frame_search(
    observation: Observation, prior: LatLon, settings: Settings, local_frame: LocalFrame | None = None
) -> SearchRegion:
    """Return one window around the map position of `prior`, with the headings and heights that the sensors allow."""
    local_frame = local_frame or LocalFrame.from_rounded_origin(*prior)
    position = local_frame.to_east_north(prior) + settings.errors.map_offset
    return predict_search(_create_filter(settings, position, observation.sensors), local_frame, observation)


def estimate_single_frame(
    match: Match | None, sensors: SensorMeasurement, settings: Settings, timer: StageTimer
) -> Estimate:
    """Return a fix if `match` is accepted, with the covariance of a single frame."""
    if match is None or not match.is_accepted:
        return make_failed_estimate(get_rejection_reason(match), match, timer)
    candidate = match.candidate
    kalman_filter = _create_filter(settings, candidate.position, replace(sensors, height_m=candidate.height_m))
    if sensors.heading is not None:
        kalman_filter.reset_compass_bias(
            candidate.heading - sensors.heading, replace(sensors, height_m=candidate.height_m)
        )
    kalman_filter.apply_pose_measurement(make_map_measurement(kalman_filter, candidate, 0j))
    position = make_pose_estimate(
        kalman_filter, match.search.local_frame, match.search.footprint.attitude, sensors, settings, has_velocity=False
    )
    return Estimate("tracking", position, "", match.confidence, match.heatmap, timer.durations_ms)


def make_failed_estimate(failure: FailureReason, match: Match | None, timer: StageTimer) -> Estimate:
    confidence, heatmap = (match.confidence, match.heatmap) if match else (0.0, None)
    return Estimate("searching", None, failure.value, confidence, heatmap, timer.durations_ms, failure)


def make_pose_estimate(
    kalman_filter: PoseKalmanFilter,
    local_frame: LocalFrame,
    attitude: Rotation,
    sensors: SensorMeasurement,
    settings: Settings,
    has_velocity: bool = True,
) -> PoseEstimate:
    """Convert the filter's state to WGS84, correcting the map's known offset and adding its unknown one."""
    state, covariance, height_m = kalman_filter.state, kalman_filter.covariance, kalman_filter.view_pose.height_m
    return PoseEstimate(
        *local_frame.to_lat_lon(kalman_filter.position - settings.errors.map_offset),
        covariance=covariance[POSITION, POSITION] + settings.errors.map_m**2 * np.eye(2),
        attitude=replace_heading(attitude, state[HEADING]),
        heading_sigma=kalman_filter.get_sigma(HEADING),
        height_m=height_m,
        height_sigma_m=height_m * kalman_filter.get_sigma(LOG_HEIGHT),
        velocity=state[VELOCITY].copy() if has_velocity else None,
        velocity_covariance=covariance[VELOCITY, VELOCITY].copy() if has_velocity else None,
        terrain_offset_m=sensors.terrain_offset_m,
    )


def _create_filter(settings: Settings, position: EastNorth, sensors: SensorMeasurement) -> PoseKalmanFilter:
    """Return a filter whose only information is one frame's sensor inputs."""
    kalman_filter = PoseKalmanFilter(settings, position, _UNINFORMATIVE_SIGMA_M)
    kalman_filter.predict(0, sensors)
    return kalman_filter
