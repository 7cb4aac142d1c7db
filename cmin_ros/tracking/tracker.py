"""The tracker, which estimates a position for each frame of a stream. `Tracker.update` lists its steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cmin_ros.common.timing import StageTimer
from cmin_ros.errors import InputError
from cmin_ros.geometry.attitude import NADIR_ATTITUDE
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.geometry.rectify import Footprint, UndistortedImage
from cmin_ros.maps.imagery import Imagery, MapWindow
from cmin_ros.matching.match import Match
from cmin_ros.matching.pyramid import PYRAMID, PyramidLevelSelector
from cmin_ros.matching.query_view import QueryView
from cmin_ros.model.encoder import Encoder
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.background_search import SearchRunner, SearchTimeoutError
from cmin_ros.tracking.diagnostics import diagnose_match_failure, get_rejection_reason, read_map_thumbnail
from cmin_ros.tracking.estimate import Estimate, FailureReason, IntegrityAlert, PoseEstimate
from cmin_ros.tracking.flow_odometry import predict_alignment
from cmin_ros.tracking.kalman_filter import POSITION
from cmin_ros.tracking.map_search import MapSearch
from cmin_ros.tracking.matcher_factory import create_matcher
from cmin_ros.tracking.odometry import ODOMETRY, Keyframe
from cmin_ros.tracking.preprocessing import FramePreprocessor, Observation
from cmin_ros.tracking.search_policy import (
    is_delegated_to_relocalizer,
    limit_to_one_window,
    plan_search,
    predict_search,
    select_search_mode,
)
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.state_machine import PositionSource
from cmin_ros.tracking.static_image import StaticImageDetector
from cmin_ros.tracking.track import Track, is_near_match


@dataclass(frozen=True)
class PrefetchConfig:
    """All values are chosen."""

    horizon_s: float = 3.0
    radius_footprints: float = 1.1


PREFETCH = PrefetchConfig()


@dataclass(frozen=True)
class _Outcome:
    """The result of a frame's measurements."""

    failure: FailureReason | None
    match: Match | None = None
    cause: str = ""  # the probable cause of `failure`
    is_inherited: bool = False  # `match` belongs to an earlier frame, and its heatmap has been reported


class _SearchImpossibleError(Exception):
    """The frame cannot be searched for. The argument is a `FailureReason`."""


class Tracker:
    """Estimate positions from a stream of frames, given an initial position. It is not thread-safe.

    Attributes:
        is_relocalizer_searching: If true, a track without a position leaves the wide searches to the relocalizer.
    """

    def __init__(self, imagery: Imagery, encoder: Encoder, settings: Settings) -> None:
        self._imagery, self._settings = imagery, settings
        self.matcher = create_matcher(imagery, encoder, settings.model)
        self.preprocessor, self._static_image_detector = FramePreprocessor(settings.terrain), StaticImageDetector()
        self.is_relocalizer_searching = False
        self._track, self._level_selector, self._search_runner = Track(settings), PyramidLevelSelector(), SearchRunner()
        self._hypothesis: tuple[PoseEstimate, float] | None = None  # from the relocalizer, with its time
        self._last_fix: tuple[Match | None, float] = None, -math.inf  # a match and its time
        self._last_outcome = _Outcome(None)  # of the latest search that has finished
        self._is_interim_consistent = True  # of the frames since the search that runs in the background

    def start(self, lat: float, lon: float, sigma_m: float | None = None, time_s: float | None = None) -> None:
        """Begin a new track near (lat, lon), the position at `time_s` or, by default, at the next frame.

        Raises:
            InputError: The position is outside the map.
        """
        if not self._imagery.covers(lat, lon):
            center = "{:.4f}, {:.4f}".format(*self._imagery.parts[0].centre)
            raise InputError(f"The start {lat:.6f}, {lon:.6f} (latitude, longitude) is off the map around {center}.")
        self._track, self._level_selector, self._hypothesis = (
            Track(self._settings, time_s),
            PyramidLevelSelector(),
            None,
        )
        self._track.reset_position(LatLon(lat, lon), sigma_m or self._settings.tracking.start_sigma_m)
        self._search_runner.discard_result()
        self._last_outcome = _Outcome(None)

    def set_pose_hypothesis(self, pose: PoseEstimate, time_s: float) -> None:
        """Search around a relocalizer's result at the next frame. It is ignored while the tracker has a position."""
        if not self._track.state_machine.has_position:
            self._hypothesis = pose, time_s

    def update(self, frame: Frame, has_newer_frame: Callable[[], bool] | None = None) -> Estimate:
        """Return the estimate for the next frame.

        Args:
            frame: The next frame.
            has_newer_frame: For a live camera, returns whether another frame is waiting. A slow map search then
                continues in the background, and the frames coast until it finishes.

        Raises:
            BadFrame: The frame is invalid. The tracker remains usable.
        """
        self._resume_background_search(has_newer_frame)
        self.matcher.timer = StageTimer()
        observation, is_interim = self._preprocess_frame(frame), self._search_runner.is_busy
        if is_interim and not self._track.state_machine.has_position:  # there is nothing to coast
            return self._make_estimate(None, self._get_interim_outcome())
        try:
            observation, local_frame = self._predict_state(observation)
            outcome = self._propagate_fix_by_flow(observation, local_frame) or self._match_map(observation, local_frame)
        except _SearchImpossibleError as error:
            self._track.odometry.record_failure()
            outcome = _Outcome(*error.args)
        position = self._track.finish_frame(observation, has_fix=outcome.failure is None)
        if is_interim and (not position or self._track.integrity.alerts.keys() - {IntegrityAlert.MAP_CONTRADICTION}):
            self._is_interim_consistent = False
        return self._make_estimate(position, outcome)

    def warm_up(self) -> None:
        """Compile the kernels now, so that the first frame does not wait for them."""
        pixels = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
        image = UndistortedImage.from_image(pixels, Camera.from_focal_length(160, 120, 128))
        view = self.matcher.encode_view(Footprint(image, NADIR_ATTITUDE), 100)
        Keyframe(view).estimate_relative_pose(view, 0)

    def close(self) -> None:
        self._search_runner.close()
        self.matcher.map_features.close()

    def _preprocess_frame(self, frame: Frame) -> Observation:
        position = None
        if self._settings.terrain.dem:
            position = self._hypothesis[0].lat_lon if self._hypothesis else self._track.predict_lat_lon(frame.time_s)
        return self.preprocessor.preprocess_frame(frame, position)

    def _predict_state(self, observation: Observation) -> tuple[Observation, LocalFrame]:
        """Propagate the track to the frame's time. Return the tilt-corrected observation, and the local frame."""
        track, detector, min_speed_mps = self._track, self._static_image_detector, self._track.min_speed_mps
        hypothesis, self._hypothesis = self._hypothesis, None
        track.predict_state(observation, hypothesis)
        if observation.is_blank:
            raise _SearchImpossibleError(FailureReason.BLANK_IMAGE)
        is_input_trusted = track.integrity.can_dead_reckon(observation.frame.motion)
        if detector.detect_fault(observation, min_speed_mps, track.filter.view_pose.height_m, is_input_trusted):
            if detector.is_fault_ambiguous:
                track.integrity.reject_velocity_input()
            raise _SearchImpossibleError(FailureReason.FROZEN_IMAGE)
        if track.local_frame is None:
            raise _SearchImpossibleError(FailureReason.NO_INITIAL_POSITION)
        return observation.correct_tilt(track.filter.view_tilt), track.local_frame

    def _propagate_fix_by_flow(self, observation: Observation, local_frame: LocalFrame) -> _Outcome | None:
        """Carry a recent map match to this frame by optical flow, without the network. Return None if that fails."""
        track, (match, fix_time_s) = self._track, self._last_fix
        keyframe, template = track.odometry.keyframe, track.odometry.last_alignment
        is_recent = 0 < observation.frame.time_s - fix_time_s < self._settings.tracking.map_interval_s
        is_tracking = track.state_machine.state == "tracking" and track.odometry.is_chain_valid
        if not (is_recent and is_tracking and keyframe and template):
            return None
        footprint = predict_search(track.filter, local_frame, observation).footprint
        relative = predict_alignment(track.filter, keyframe, footprint, template)
        self.matcher.timer.record_stage("rectify")
        (trial := track.fork()).apply_odometry(observation, relative)
        self.matcher.timer.record_stage("odometry")
        if not trial.odometry.is_chain_valid or trial.integrity.alerts:
            return None
        self._track = trial
        return _Outcome(None, match, is_inherited=True)

    def _match_map(self, observation: Observation, local_frame: LocalFrame) -> _Outcome:
        """Apply odometry, then search the map unless an earlier frame's search is still running."""
        view = self._update_odometry(observation, local_frame)
        if not self._search_runner.is_busy:
            search = self._plan_search(observation, local_frame, view)
            is_cpu_shared = self.is_relocalizer_searching and not self._track.state_machine.has_position
            try:
                return self._correct_state(search, self._search_runner.run_search(search, self.matcher, is_cpu_shared))
            except SearchTimeoutError:
                self._track, self._is_interim_consistent = self._track.fork(), True
        map_window = read_map_thumbnail(
            self._imagery, predict_search(self._track.filter, local_frame, observation), view
        )
        self._track.apply_unmatched_frame(observation, view, map_window)
        return self._get_interim_outcome()

    def _update_odometry(self, observation: Observation, local_frame: LocalFrame) -> QueryView:
        """Rectify and encode the image with the predicted pose, apply visual odometry, and return the view."""
        predicted, odometry = predict_search(self._track.filter, local_frame, observation), self._track.odometry
        self.matcher.timer.record_stage("rectify")
        ideal_level = self.matcher.compute_ideal_level(predicted.footprint.size * predicted.height_m)
        level = self._level_selector.select_level(ideal_level, allow_delay=odometry.is_chain_valid)
        view = self.matcher.encode_view(predicted.footprint, predicted.height_m, level)
        relative = odometry.align_view(self.matcher.map_features.encoder, view, predicted.heading_range)
        self._track.apply_odometry(observation, relative)
        self.matcher.timer.record_stage("odometry")
        return relative.view if relative else view

    def _plan_search(self, observation: Observation, local_frame: LocalFrame, view: QueryView) -> MapSearch:
        track, state_machine = self._track, self._track.state_machine
        max_step_m = max(self._settings.tracking.max_speed_mps, abs(track.filter.velocity)) * track.filter.time_step_s
        is_linked = track.is_linked_to_fix(observation)
        is_match_unlikely = view.is_too_small or track.odometry.has_unexpected_failure(max_step_m)
        mode = select_search_mode(
            is_linked,
            state_machine.failure_count,
            state_machine.searches_since_exhaustive,
            has_hypothesis=state_machine.position_source is PositionSource.NEW_HYPOTHESIS,
            is_match_unlikely=is_match_unlikely,
            has_relocalizer=self.is_relocalizer_searching,
        )
        state_machine.record_search(mode)
        region = plan_search(
            predict_search(track.filter, local_frame, observation), track.filter.get_sigma(POSITION), mode
        )
        is_delegated = self.is_relocalizer_searching and is_delegated_to_relocalizer(mode, state_machine.failure_count)
        if is_delegated or (is_linked and is_match_unlikely):
            region = limit_to_one_window(region)
        return MapSearch(track, observation, view, region)

    def _correct_state(self, search: MapSearch, match: Match | None) -> _Outcome:
        """Apply the result of `search` to its track."""
        track, observation = search.track, search.observation
        if match is None or not match.is_accepted:
            map_window = read_map_thumbnail(self._imagery, search.region, search.view)
            track.apply_unmatched_frame(observation, search.view, None if is_near_match(match) else map_window)
            outcome = self._record_rejection(search, match, map_window)
        elif (outcome := _Outcome(track.apply_match(observation, match), match)).failure is None:
            self._last_fix = match, observation.frame.time_s
            self._prefetch_map(search.region.local_frame, match.candidate.view, match.candidate.position)
        self._last_outcome = replace(outcome, is_inherited=True)
        return outcome

    def _record_rejection(self, search: MapSearch, match: Match | None, map_window: MapWindow) -> _Outcome:
        self._track.record_search_result(match)
        if self._track.state_machine.has_position and self._track.is_linked_to_fix(search.observation):
            self._prefetch_map(search.region.local_frame, search.view, search.region.center)
        return _Outcome(get_rejection_reason(match), match, diagnose_match_failure(map_window, search.view))

    def _resume_background_search(self, has_newer_frame: Callable[[], bool] | None) -> None:
        """Apply the result of a search that timed out, if it has finished.

        For an accepted match, the track returns to the searched frame, as if the frames since then had been dropped.
        That is skipped if they failed an integrity test, or moved too far for odometry to bridge them again.
        """
        self._search_runner.has_newer_frame = has_newer_frame
        if (result := self._search_runner.pop_result(is_blocking=not self._track.state_machine.has_position)) is None:
            return
        search, match = result
        distance_m = abs(self._track.filter.position - search.track.filter.position)
        if match is None or not match.is_accepted:
            map_window = read_map_thumbnail(self._imagery, search.region, search.view)
            self._last_outcome = self._record_rejection(search, match, map_window)
        elif self._is_interim_consistent and distance_m < ODOMETRY.max_step_footprints * search.view.footprint_size_m:
            self._track = search.track
            if self._track.finish_frame(search.observation, has_fix=self._correct_state(search, match).failure is None):
                self._hypothesis = None
        else:
            self._track.record_search_result(match)

    def _get_interim_outcome(self) -> _Outcome:
        """Return the outcome of a frame during a background search: that of the previous search, if it failed."""
        outcome, self._last_outcome = self._last_outcome, replace(self._last_outcome, is_inherited=True)
        return outcome if outcome.failure else _Outcome(FailureReason.SEARCH_IN_PROGRESS)

    def _make_estimate(self, position: PoseEstimate | None, outcome: _Outcome) -> Estimate:
        self.matcher.timer.record_stage("filter")
        failure, match = outcome.failure, outcome.match
        reason = f"{failure.value} {outcome.cause}".rstrip() if failure else ""
        confidence, heatmap = (
            match.confidence if match else 0.0,
            match.heatmap if match and not outcome.is_inherited else None,
        )
        state, stage_ms = self._track.state_machine.state, dict(self.matcher.timer.durations_ms)
        return Estimate(state, position, reason, confidence, heatmap, stage_ms, failure, self._track.integrity.alerts)

    def _prefetch_map(self, local_frame: LocalFrame, view: QueryView, position: EastNorth) -> None:
        """Queue the map tiles ahead of a camera at `position`, at the current and at the next pyramid level."""
        kalman_filter, center = self._track.filter, position + view.ortho_image.center
        horizon_s = max(PREFETCH.horizon_s, PYRAMID.prefetch_delay_frames * kalman_filter.time_step_s)
        offset = kalman_filter.velocity * horizon_s
        offset /= max(abs(offset) / view.footprint_size_m, 1)
        level, target_level = self._level_selector.level, self._level_selector.target_level
        patches = (level, center + offset / 3), (target_level, center + offset / 3), (target_level, center + offset)
        radius_m = PREFETCH.radius_footprints * view.footprint_size_m
        self.matcher.map_features.prefetch_patches(local_frame, patches, radius_m)
