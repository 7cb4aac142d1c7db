"""The relocalizer: retrieve candidates from the index, verify them on the map, and accumulate log-odds over frames."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from cmin_ros.common.timing import StageTimer
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import CameraPose, LatLon
from cmin_ros.matching.candidate import Candidate, compose_poses, select_top_candidates
from cmin_ros.matching.match import Match
from cmin_ros.matching.matcher import MATCHER, Matcher
from cmin_ros.matching.pyramid import compute_level, get_level_resolution
from cmin_ros.matching.query_view import FOOTPRINT_SIZE_PX, QueryView
from cmin_ros.matching.search_region import PoseGrid, SearchRegion
from cmin_ros.matching.verification.confidence_model import (
    ACCEPT_LOG_ODDS,
    compute_failure_penalty,
    compute_search_penalty,
)
from cmin_ros.model.encoder import Encoder
from cmin_ros.relocalization.hypotheses import (
    HYPOTHESES,
    PoseHypothesis,
    is_consistent,
    prune_hypotheses,
    suppress_duplicates,
)
from cmin_ros.relocalization.index import MapIndex
from cmin_ros.relocalization.retrieval import (
    RETRIEVAL,
    CandidateRetriever,
    ReachableRegion,
    RetrievalCandidate,
    RetrievalMethod,
)
from cmin_ros.relocalization.shards import Mosaic
from cmin_ros.relocalization.visualization import draw_candidates
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.estimate import Estimate, FailureReason, PoseEstimate
from cmin_ros.tracking.matcher_factory import create_matcher
from cmin_ros.tracking.odometry import Keyframe
from cmin_ros.tracking.preprocessing import FramePreprocessor
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import create_single_frame_search, estimate_single_frame, make_failed_estimate

_UNUSED_PRIOR = LatLon(0.0, 0.0)  # only the headings and heights of a search are used; retrieval gives the positions


@dataclass(frozen=True)
class RelocalizationResult:
    """The estimate for one frame, and the matches of its hypotheses, best first, with their accumulated log-odds."""

    estimate: Estimate
    frame: Frame
    matches: list[Match] = field(default_factory=list)

    @property
    def position(self) -> PoseEstimate | None:
        return self.estimate.position

    @property
    def reason(self) -> str:
        return self.estimate.reason

    def draw_candidates(self) -> np.ndarray:
        return draw_candidates(self.frame.image, self.matches)


class Relocalizer:
    """Find the camera anywhere on the indexed maps. Not thread-safe."""

    def __init__(self, index: MapIndex, encoder: Encoder, settings: Settings, method: RetrievalMethod = "auto") -> None:
        self._encoder, self._settings, self._preprocessor = encoder, settings, FramePreprocessor(settings.terrain)
        self._retriever, self._open_mosaics = CandidateRetriever(index, method), ExitStack()
        self._matchers: dict[Mosaic, Matcher] = {}
        for mosaic in {shard.grid.spec.parts for shard in index.shards}:
            imagery = self._open_mosaics.enter_context(index.imagery.open_subset(mosaic))
            self._matchers[mosaic] = create_matcher(imagery, encoder, settings.model, is_cached=False)
        self.reset(None, 0.0)

    def reset(self, last_pose: PoseEstimate | None, time_s: float) -> None:
        """Start a new search for a vehicle whose last known pose, if any, was `last_pose` at `time_s`."""
        self._last_pose, self._last_time_s, self._failure_count = last_pose, time_s, 0
        self._hypotheses: list[PoseHypothesis] = []
        self._search_penalty = 0.0  # of the last search; the later verification stages run only if they can overcome it
        self._keyframe: Keyframe | None = None  # the view of the last search
        self._failure: RelocalizationResult | None = None  # the result of that search, if it has no position

    def close(self) -> None:
        self._open_mosaics.close()

    def locate(self, frame: Frame) -> Estimate:
        """Search the whole index for one frame, without the hypotheses of earlier calls. Raises BadFrame."""
        self.reset(None, frame.time_s)
        return self.update(frame).estimate

    def rank_positions(self, frame: Frame, count: int) -> list[LatLon]:
        """Return up to `count` distinct positions, best first, whether or not they would be accepted."""
        search = create_single_frame_search(self._preprocessor.preprocess_frame(frame), _UNUSED_PRIOR, self._settings)
        retrieved, _ = self._retriever.retrieve_candidates(PoseGrid(self._encoder, search, RETRIEVAL.log_height_step))
        selected = select_top_candidates(retrieved, count, lambda item: item.candidate, max_score_gap=math.inf)
        hypotheses = suppress_duplicates(self._verify_candidates(search, selected, 0.0), _get_footprint_size_m(search))
        return [hypothesis.lat_lon for hypothesis in hypotheses]

    def update(self, frame: Frame) -> RelocalizationResult:
        """Process the next frame of a search: first in the reachable region, then everywhere.

        After a failure, a frame that shows nearly the same ground gets the same result without a search.

        Raises:
            BadFrame: The frame is invalid.
        """
        timer, observation = StageTimer(), self._preprocessor.preprocess_frame(frame)
        search = create_single_frame_search(observation, _UNUSED_PRIOR, self._settings)
        if observation.is_blank:
            return RelocalizationResult(make_failed_estimate(FailureReason.BLANK_IMAGE, None, timer), frame)
        pose_grid = PoseGrid(self._encoder, search, RETRIEVAL.log_height_step)
        view, step = self._estimate_step(search)
        if self._failure and step and _repeats_search(step, frame.time_s - self._failure.frame.time_s):
            return self._failure
        hypotheses, self._keyframe = self._propagate_hypotheses(search, step), Keyframe(view)
        timer.record_stage("odometry")
        for region in (*self._list_reachable_regions(frame.time_s), None):
            hypotheses, best_match = self._search_region(search, pose_grid, region, hypotheses, timer)
            if best_match and best_match.is_accepted:
                break
        else:
            self._failure_count += 1
        self._hypotheses = prune_hypotheses(hypotheses)
        estimate = make_failed_estimate(FailureReason.LOW_CONFIDENCE, None, timer)
        if best_match:
            estimate = estimate_single_frame(best_match, observation.sensors, self._settings, timer)
        result = RelocalizationResult(estimate, frame, [match for one in hypotheses if (match := one.rescore_match())])
        self._failure = None if result.position else result
        return result

    def _list_reachable_regions(self, time_s: float) -> list[ReachableRegion]:
        """Return the region that the vehicle can have reached from its last known pose, if there is one."""
        if (pose := self._last_pose) is None or time_s < self._last_time_s:
            return []
        max_distance_m = self._settings.tracking.max_speed_mps * (time_s - self._last_time_s)
        return [ReachableRegion(pose.lat_lon, max_distance_m + 3 * math.sqrt(np.trace(pose.covariance)))]

    def _search_region(
        self,
        search: SearchRegion,
        pose_grid: PoseGrid,
        region: ReachableRegion | None,
        hypotheses: list[PoseHypothesis],
        timer: StageTimer,
    ) -> tuple[list[PoseHypothesis], Match | None]:
        """Search `region`, or the whole index for None.

        Returns:
            `hypotheses` merged with the new ones, and the best hypothesis's match, if it has one in this frame. That
            match is penalized for its competitors, for the size of the search, and for earlier failures.
        """
        retrieved, false_match_multiplier = self._retriever.retrieve_candidates(pose_grid, region)
        false_match_multiplier *= math.exp(compute_failure_penalty(self._failure_count))
        timer.record_stage("retrieve")
        if region and not retrieved:
            return hypotheses, None
        selected = select_top_candidates(retrieved, MATCHER.wide_verified_count, lambda item: item.candidate)
        is_weak = not selected or selected[0].candidate.alignment.ranking_score < HYPOTHESES.min_strong_score
        if is_weak and self._failure_count % HYPOTHESES.weak_candidate_interval:
            selected = []
        if region is None:
            selected = [one for one in selected if not _is_verified(one, hypotheses)]
        self._search_penalty = math.log(false_match_multiplier)
        new_hypotheses = self._verify_candidates(search, selected, self._search_penalty)
        timer.record_stage("verify")
        # Older hypotheses come from a search of the whole index, so within a region they can only be competitors.
        older = (
            [replace(one, match=None) for one in hypotheses if one.log_odds > ACCEPT_LOG_ODDS] if region else hypotheses
        )
        size_m = retrieved[0].candidate.view.footprint_size_m if retrieved else _get_footprint_size_m(search)
        ranked = suppress_duplicates(new_hypotheses + older, size_m)
        search_penalty = compute_search_penalty((one.log_odds for one in ranked[1:]), false_match_multiplier)
        best_match = ranked[0].rescore_match(search_penalty) if ranked else None
        return suppress_duplicates(new_hypotheses + hypotheses, size_m), best_match

    def _verify_candidates(
        self, search: SearchRegion, candidates: list[RetrievalCandidate], search_penalty: float
    ) -> list[PoseHypothesis]:
        return [
            PoseHypothesis.from_match(spec.parts, match)
            for spec, candidate in candidates
            if (match := self._match_pose(search, spec.parts, spec.local_frame, candidate.pose, search_penalty))
        ]

    def _estimate_step(self, search: SearchRegion) -> tuple[QueryView, Candidate | None]:
        """Return the frame's view, and its alignment with that of the last search if odometry finds one."""
        level = round(compute_level(_get_footprint_size_m(search) / FOOTPRINT_SIZE_PX))
        view = QueryView.from_footprint(self._encoder, search.footprint, search.height_m, get_level_resolution(level))
        if self._keyframe is None:
            return view, None
        self._keyframe = self._keyframe.resample_view(self._encoder, view.ortho_image.resolution_m)
        return view, self._keyframe.align_view(self._encoder, view, search.heading_range)

    def _propagate_hypotheses(self, search: SearchRegion, step: Candidate | None) -> list[PoseHypothesis]:
        """Move the hypotheses to this frame by odometry, and match each on the map. An odometry failure drops all."""
        if step is None or (keyframe := self._keyframe) is None:
            return []
        new_ground_fraction, propagated = min(abs(step.position) / step.view.footprint_size_m, 1.0), []
        for hypothesis in self._hypotheses:
            pose = compose_poses(hypothesis.pose, step.pose, keyframe.view.heading, keyframe.view.height_m)
            match = self._match_pose(search, hypothesis.mosaic, hypothesis.local_frame, pose, self._search_penalty)
            propagated.append(hypothesis.apply_match(pose, match, new_ground_fraction))
        return propagated

    def _match_pose(
        self, search: SearchRegion, mosaic: Mosaic, local_frame: LocalFrame, pose: CameraPose, penalty: float
    ) -> Match | None:
        return self._matchers[mosaic].find_match(search.narrow_to_pose(pose, local_frame), search_penalty=penalty)


def _repeats_search(step: Candidate, elapsed_s: float) -> bool:
    """Return whether a view that is `step` and `elapsed_s` from the last search would give the same result."""
    distance_footprints = abs(step.center - step.view.ortho_image.center) / step.view.footprint_size_m
    return distance_footprints < HYPOTHESES.min_step_footprints and 0 <= elapsed_s < HYPOTHESES.retry_interval_s


def _is_verified(retrieved: RetrievalCandidate, hypotheses: list[PoseHypothesis]) -> bool:
    """Return whether one of `hypotheses` was matched in this frame at the pose of `retrieved`."""
    spec, candidate = retrieved
    return any(
        one.match
        and one.mosaic == spec.parts
        and one.local_frame == spec.local_frame
        and is_consistent(candidate, one.pose)
        for one in hypotheses
    )


def _get_footprint_size_m(search: SearchRegion) -> float:
    return search.footprint.size * search.height_m
