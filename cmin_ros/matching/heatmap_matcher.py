"""Matching with the paper's head: the position and the published heatmap come from LCAM, neck and head."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from cmin_ros.geometry.position import CameraPose, EastNorth
from cmin_ros.matching.coarse_search import find_peaks
from cmin_ros.matching.feature_map import TOKENS_PER_CELL
from cmin_ros.matching.heatmap import Heatmap
from cmin_ros.matching.heatmap_candidate import HeatmapCandidate
from cmin_ros.matching.heatmap_confidence import HeatmapConfidenceModel
from cmin_ros.matching.heatmap_fine import compute_fine_features
from cmin_ros.matching.heatmap_pose import fit_pose
from cmin_ros.matching.heatmap_tokens import LogitMap, MapTokenCache, PointViews
from cmin_ros.matching.map_features import ReferencePatch
from cmin_ros.matching.match import Match
from cmin_ros.matching.matcher import MATCHER, Matcher, compute_log_view_extent
from cmin_ros.matching.pyramid import LEVELS_PER_OCTAVE, compute_level
from cmin_ros.matching.query_view import MIN_FOOTPRINT_SIZE_PX, QueryView
from cmin_ros.matching.search_region import PoseGrid, SearchRegion, count_calibrated_windows
from cmin_ros.matching.verification.features import Features, Stage
from cmin_ros.model.presets import STRIDE


@dataclass(frozen=True)
class HeatmapMatcherConfig:
    """Changing one of the first five requires a new calibration."""

    peak_count: int = 3  # chosen: peaks of the center's heatmap that get a pose fit
    max_logit_gap: float = 6.0  # chosen: a peak that is lower than the highest by more gets none
    max_peak_margin: float = 10.0  # logits; chosen
    point_radius_px: int = 32  # measured: a window of 128 px finds 83 % of held-out points, and one of 64 px 65 %
    min_fine_log_likelihood_ratio: float = 8.0  # measured: excludes 3 of 4 false matches from the fine stage
    # Chosen, for display: a logit of 0 is the lowest score that has full brightness.
    score_offset: float = 0.3
    score_per_logit: float = 0.04


HEATMAP_MATCHER = HeatmapMatcherConfig()


class _Peak(NamedTuple):
    logit: float
    center_px: complex  # of the view, in map pixels


class HeatmapMatcher(Matcher):
    """Find peaks in the heatmap of the view's center, then verify each with the heatmaps of four more points.

    Views keep their descriptors for visual odometry, but no match depends on them.
    """

    map_features: MapTokenCache

    def __init__(self, map_tokens: MapTokenCache, model: HeatmapConfidenceModel | None) -> None:
        """Without `model`, as during calibration, features are computed but no match is accepted."""
        super().__init__(map_tokens, None)
        self._model = model
        self._last_points: tuple[QueryView, PointViews] | None = None

    def match_coarse(
        self, search: SearchRegion, view: QueryView | None = None, refined_count: int | None = None
    ) -> Match | None:
        """Search one window, and return its best candidate with the log-odds of the coarse stage.

        Close peaks are always fitted, whatever `refined_count` is, since only a fit tells whether they compete.
        """
        view = self._select_view(search, view)
        logit_map, peaks, token_count = self._find_peaks(search, view, HEATMAP_MATCHER.peak_count + 1)
        if not peaks or not view.features.weight.any():
            return None
        resolution_m, top_left = view.ortho_image.resolution_m, logit_map.top_left_px
        no_descriptors = np.empty((*logit_map.logits.shape, 0), np.float32)
        patch = ReferencePatch(no_descriptors, logit_map.image, resolution_m, _to_east_north(top_left, resolution_m))
        candidates = []
        for peak in peaks[: HEATMAP_MATCHER.peak_count]:
            if peak.logit >= peaks[0].logit - HEATMAP_MATCHER.max_logit_gap:
                margin = min((peak.logit - other.logit for other in peaks if other is not peak), default=0.0)
                features = {
                    "peak_logit": peak.logit,
                    "peak_margin": min(margin, HEATMAP_MATCHER.max_peak_margin),
                    "negative_log_search_size": -math.log(token_count),
                    "log_view_extent": compute_log_view_extent(view, self.map_features.imagery.resolution_m),
                }
                candidates.append(self._fit_candidate(search, view, patch, peak.center_px, features))
        best, *others = sorted(candidates, key=lambda candidate: -candidate.ranking_score)
        competitors = [other for other in others if other.is_distinct_from(best)]
        self.timer.record_stage("refine")
        heatmap = _make_heatmap(logit_map, best)
        match = Match(search, best, Features(Stage.COARSE, best.fit.features), heatmap, list(competitors))
        footprint_size_px = search.footprint.size * min(view.height_m, best.height_m) / resolution_m
        if self._model is None or footprint_size_px < MIN_FOOTPRINT_SIZE_PX:
            return match
        return self._score_match(match, self._model)

    def run_fine_stage(self, match: Match) -> Match:
        """Add the fine stage's features to a plausible result of `match_coarse`, and score it again."""
        values = match.features.values
        if values["log_likelihood_ratio"] < HEATMAP_MATCHER.min_fine_log_likelihood_ratio:
            return match
        fine = compute_fine_features(
            self.map_features.encoder, self.map_features.imagery, match.search, match.candidate
        )
        match = replace(match, features=Features(Stage.FINE, {**values, **fine}))
        self.timer.record_stage("verify")
        return self._score_match(match, self._model) if self._model and match.model_log_odds > -math.inf else match

    def _score_match(self, match: Match, model: HeatmapConfidenceModel) -> Match:
        competitor_features = [competitor.alignment.features for competitor in match.competitors]
        return replace(match, model_log_odds=model.compute_log_odds(match.features.values, competitor_features))

    def _verify_match(self, match: Match, last_stage: Stage) -> Match:
        """Run the fine stage, which is the last. Reject the match if the mirrored image scores higher near it."""
        if (coarse_log_odds := match.model_log_odds) == -math.inf:
            return match
        match = self.run_fine_stage(match)
        if not self._mirror_check.is_required(match):
            return match
        narrow = match.search.narrow_to_pose(match.candidate.pose)
        footprint = narrow.footprint.mirror_east_west()
        # The heading changes where the view's center is relative to the camera, so the search is for the center.
        search = replace(narrow, center=match.candidate.center, footprint=footprint, heading_range=math.pi)
        poses, _ = self._rank_poses(search, is_view_centered=True)
        mirrored = self.match_coarse(search.narrow_to_pose(poses[0])) if poses else None
        if mirrored and mirrored.model_log_odds > min(coarse_log_odds, 0):
            mirrored = self.run_fine_stage(mirrored)
        mirrored_log_odds = mirrored.model_log_odds if mirrored else -math.inf
        self.timer.record_stage("verify")
        if mirrored_log_odds > match.model_log_odds:
            return replace(match, model_log_odds=match.model_log_odds - mirrored_log_odds, is_mirrored=True)
        self._mirror_check.record_pass(match, mirrored_log_odds)
        return match

    def _rank_poses(self, search: SearchRegion, is_view_centered: bool = False) -> tuple[list[CameraPose], float]:
        """Rank by the logit of the view's center. With `is_view_centered`, `search.center` refers to that center."""
        log_height_step = MATCHER.wide_height_step_levels * math.log(2) / LEVELS_PER_OCTAVE
        peaks: list[tuple[float, EastNorth, QueryView]] = []
        window_count = 0.0
        for footprint, height_m in PoseGrid(self.map_features.encoder, search, log_height_step).poses:
            view = self.encode_view(footprint, height_m)
            resolution_m = view.ortho_image.resolution_m
            region = replace(search, center=search.center - view.ortho_image.center) if is_view_centered else search
            _, view_peaks, token_count = self._find_peaks(region, view, MATCHER.wide_verified_count)
            peaks += [(peak.logit, _to_east_north(peak.center_px, resolution_m), view) for peak in view_peaks]
            window_count += count_calibrated_windows(token_count * (STRIDE * resolution_m) ** 2, view.footprint_size_m)
        centers: list[EastNorth] = []
        poses = []
        for _, center, view in sorted(peaks, key=lambda peak: -peak[0]):
            if all(
                abs(center - other) > MATCHER.wide_separation_footprints * view.footprint_size_m for other in centers
            ):
                centers.append(center)
                position = center - view.ortho_image.center
                poses.append(CameraPose(position.east, position.north, view.heading, math.log(view.height_m)))
        return poses[: MATCHER.wide_verified_count], window_count

    def _get_point_views(self, view: QueryView) -> PointViews:
        """Keep the encoded crops of the latest view, which may be searched in several windows."""
        if self._last_points is None or self._last_points[0] is not view:
            points = PointViews(self.map_features.encoder, view.footprint, view.height_m, view.ortho_image.resolution_m)
            self._last_points = view, points
        return self._last_points[1]

    def _find_peaks(self, search: SearchRegion, view: QueryView, count: int) -> tuple[LogitMap, list[_Peak], int]:
        """Return the center's heatmap, its highest peaks within the search radius, and the number of tokens there."""
        image = view.ortho_image
        center_px = _to_pixels(search.center + image.center, image.resolution_m)
        radius_px = search.compute_radius_m(view.height_m) / image.resolution_m
        logit_map = self._compute_logits(search, view, 0, center_px, radius_px)
        rows, columns = np.indices(logit_map.logits.shape)
        offsets_px = logit_map.top_left_px + (columns + 0.5 + 1j * (rows + 0.5)) * STRIDE - center_px
        is_searched = logit_map.valid & (np.maximum(abs(offsets_px.real), abs(offsets_px.imag)) <= radius_px + STRIDE)
        min_logit, size = float(logit_map.logits.min()), TOKENS_PER_CELL
        scores = np.where(is_searched, logit_map.logits - min_logit, -1)
        cells = scores.reshape(len(scores) // size, size, -1, size).max(axis=(1, 3))
        peaks = [
            _Peak(peak.score + min_logit, logit_map.top_left_px + (peak.translation + size / 2 * (1 + 1j)) * STRIDE)
            for peak in find_peaks(cells, np.ones(cells.shape), count)
        ]
        self.timer.record_stage("correlate")
        return logit_map, peaks, int(is_searched.sum())

    def _compute_logits(
        self, search: SearchRegion, view: QueryView, point_index: int, center_px: complex, radius_px: float
    ) -> LogitMap:
        """Return the heatmap of one point, for a view whose center is within `radius_px` of `center_px`."""
        level = round(compute_level(view.ortho_image.resolution_m))
        points = self._get_point_views(view)
        tokens, point_px = points.get_tokens(point_index), center_px + points.offsets_px[point_index]
        return self.map_features.compute_logits(tokens, search.local_frame, level, point_px, radius_px)

    def _fit_candidate(
        self,
        search: SearchRegion,
        view: QueryView,
        patch: ReferencePatch,
        center_px: complex,
        search_features: dict[str, float],
    ) -> HeatmapCandidate:
        offsets_px = self._get_point_views(view).offsets_px
        logit_maps = [
            self._compute_logits(search, view, index, center_px, HEATMAP_MATCHER.point_radius_px)
            for index in range(len(offsets_px))
        ]
        fit = fit_pose(logit_maps, offsets_px, center_px)
        fit = replace(fit, features=search_features | fit.features)
        if model := self._model:
            fit = replace(
                fit,
                position_covariance_px=model.position_variance_scale * fit.position_covariance_px,
                rotation_scale_variance=model.rotation_scale_variance_scale * fit.rotation_scale_variance,
            )
        return HeatmapCandidate.from_fit(view, patch, fit)


def _make_heatmap(logit_map: LogitMap, candidate: HeatmapCandidate) -> Heatmap:
    at_corners = cv2.blur(logit_map.logits, (2, 2), borderType=cv2.BORDER_REPLICATE)  # `Heatmap` samples those
    scores = HEATMAP_MATCHER.score_offset + HEATMAP_MATCHER.score_per_logit * at_corners
    peak_px, camera_px = (candidate.patch.to_tokens(point) * STRIDE for point in (candidate.center, candidate.position))
    return Heatmap(logit_map.image, scores, peak_px, camera_px)


def _to_pixels(position: EastNorth, resolution_m: float) -> complex:
    return complex(position.east, -position.north) / resolution_m


def _to_east_north(point_px: complex, resolution_m: float) -> EastNorth:
    return EastNorth(point_px.real, -point_px.imag) * resolution_m
