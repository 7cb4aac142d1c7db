"""Matching of one image against the map: coarse search, refinement and verification."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cmin_ros.common.timing import StageTimer
from cmin_ros.geometry.attitude import get_heading, wrap_angle
from cmin_ros.geometry.position import CameraPose
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.matching.candidate import Candidate, select_top_candidates
from cmin_ros.matching.coarse_search import Peak, compute_scores, find_peaks, get_valid_cells, sample_rotation_scales
from cmin_ros.matching.feature_map import TOKENS_PER_CELL
from cmin_ros.matching.heatmap import Heatmap
from cmin_ros.matching.map_features import MapFeatureCache, ReferencePatch
from cmin_ros.matching.match import Match
from cmin_ros.matching.pyramid import LEVELS_PER_OCTAVE, compute_level, get_level_resolution
from cmin_ros.matching.query_view import FOOTPRINT_SIZE_PX, MIN_FOOTPRINT_SIZE_PX, QueryView
from cmin_ros.matching.search_region import PoseGrid, SearchRegion, ViewSpec, count_calibrated_windows
from cmin_ros.matching.verification.cascade import CASCADE, run_cascade
from cmin_ros.matching.verification.confidence_model import (
    ConfidenceModel,
    compute_false_match_multiplier,
    compute_search_penalty,
)
from cmin_ros.matching.verification.extraction import FeatureExtractor, compute_alignment_features
from cmin_ros.matching.verification.features import Features, Stage
from cmin_ros.matching.verification.mirror_check import MirrorCheck
from cmin_ros.model.dino_extractor import DinoLoader
from cmin_ros.model.presets import STRIDE

PriorFunction = Callable[[Match], float]  # returns a match's prior log-odds


@dataclass(frozen=True)
class MatcherConfig:
    min_resolution_ratio: float = 0.7  # chosen: the finest pyramid level, relative to the map's resolution
    max_view_mismatch: float = 0.1  # radians, and log height; chosen: a view that differs by more is encoded again
    peak_count: int = 3  # chosen: peaks that are refined
    relaxed_peak_count: int = 6  # chosen: the same, when over `relaxed_rotation_scale_count` factors are searched
    relaxed_rotation_scale_count: int = 4  # chosen
    wide_height_step_levels: int = 2  # pyramid levels between the heights of a wide search; chosen
    wide_refined_count: int = 24  # chosen: peaks of a wide search that are refined
    wide_verified_count: int = 3  # chosen: candidates of a wide search that are verified
    wide_separation_footprints: float = 0.125  # chosen: verified matches that are closer do not compete
    neighborhood_radius_footprints: float = 1.0  # chosen: of the search for competitors around an ambiguous match
    extent_resolution_m: float = 0.6  # chosen: finer pixels do not add to the feature log_view_extent
    max_extent_px: float = 300  # derived: calibration sees no larger view


MATCHER = MatcherConfig()


class Matcher:
    """Find the best match of an image in a search region.

    Earlier calls affect a result only through `MirrorCheck`, which runs until its first clear pass for each camera.

    Attributes:
        timer: Receives the duration of each stage. Callers replace it for each frame.
    """

    def __init__(
        self,
        map_features: MapFeatureCache,
        confidence_model: ConfidenceModel | None,
        load_dino: DinoLoader = lambda: None,
    ) -> None:
        """Without `confidence_model`, as during calibration, features are computed but no match is accepted."""
        self.map_features, self._confidence_model = map_features, confidence_model
        self._load_dino, self._mirror_check = load_dino, MirrorCheck()
        self.timer = StageTimer()
        self._finest_level = round(compute_level(MATCHER.min_resolution_ratio * map_features.imagery.resolution_m))

    def find_match(
        self,
        search: SearchRegion,
        view: QueryView | None = None,
        compute_prior: PriorFunction = lambda _: 0.0,
        search_penalty: float = 0.0,
        last_stage: Stage = Stage.DINO,
    ) -> Match | None:
        """Return the verified best match, or None if the map has no data in `search`.

        Args:
            search: The poses to search.
            view: An encoded view of the image, which is reused if it suits `search`.
            compute_prior: Gives a match's prior log-odds.
            search_penalty: Log-odds to subtract because `search` is part of a larger one. It must not be wide then.
            last_stage: No later verification stage runs.
        """
        if search.is_wide:
            return self._search_wide_area(search, compute_prior, last_stage)
        if (match := self.match_coarse(search, view)) is None:
            return None
        match = replace(match, prior_log_odds=compute_prior(match), search_penalty=search_penalty)
        return self._verify_match(match, last_stage)

    def find_decisive_match(self, search: SearchRegion, view: QueryView, compute_prior: PriorFunction) -> Match | None:
        """Refine only the highest peak. Return it if it agrees with the prior and needs no further verification."""
        if (match := self.match_coarse(search, view, refined_count=1)) is None:
            return None
        match = replace(match, prior_log_odds=compute_prior(match))
        is_decisive = match.log_odds + match.prior_log_odds >= CASCADE.coarse_exit.accept_log_odds
        return match if is_decisive and match.prior_log_odds > 0 else None

    def match_coarse(
        self, search: SearchRegion, view: QueryView | None = None, refined_count: int | None = None
    ) -> Match | None:
        """Search one window with one view, and return the best candidate with its coarse-stage features.

        Args:
            search: A region that is not wide.
            view: An encoded view of the image, which is reused if it suits `search`.
            refined_count: Maximum number of peaks to refine. The others still limit the margin, by their scores.
        """
        view = self._select_view(search, view)
        rotation_scales = sample_rotation_scales(search.heading_range, search.log_height_range)
        rotation_scales *= _compute_view_correction(view, search)
        is_relaxed = len(rotation_scales) > MATCHER.relaxed_rotation_scale_count
        peak_count = MATCHER.relaxed_peak_count if is_relaxed else MATCHER.peak_count
        patch, scores, peaks = self._correlate_view(search, view, rotation_scales, peak_count)
        if not peaks:
            return None
        candidates = [Candidate.from_peak(view, patch, peak) for peak in peaks[:refined_count]]
        best, best_peak = max(zip(candidates, peaks, strict=False), key=lambda pair: pair[0].alignment.ranking_score)
        competitors = [other for other in candidates if other.is_distinct_from(best)]
        margins = [best.alignment.ranking_score - other.alignment.ranking_score for other in competitors]
        margins += [best_peak.score - peak.score for peak in peaks[len(candidates) :]]
        valid_scores = scores[get_valid_cells(patch.descriptors)]
        search_features = {
            "margin": min(margins, default=best.alignment.ranking_score - peaks[-1].score),
            "peak_z_score": float((best_peak.score - valid_scores.mean()) / (valid_scores.std() + 0.01)),
            "log_search_size": math.log(len(rotation_scales) * len(valid_scores) / 10_000),
            "log_view_extent": compute_log_view_extent(view, self.map_features.imagery.resolution_m),
        }
        peak_px, camera_px = best.alignment.translation * STRIDE, patch.to_tokens(best.position) * STRIDE
        self.timer.record_stage("refine")
        features = Features(Stage.COARSE, compute_alignment_features(best) | search_features)
        match = Match(search, best, features, Heatmap(patch.image, scores, peak_px, camera_px), competitors)
        footprint_size_px = view.footprint.size * min(view.height_m, best.height_m) / patch.resolution_m
        if self._confidence_model is None or footprint_size_px < MIN_FOOTPRINT_SIZE_PX:
            return match
        return replace(match, model_log_odds=self._confidence_model.compute_log_odds(features))

    def compute_ideal_level(self, footprint_size_m: float) -> float:
        """Return the fractional pyramid level for a footprint, limited by the map's resolution."""
        return max(compute_level(footprint_size_m / FOOTPRINT_SIZE_PX), self._finest_level)

    def encode_view(self, footprint: Footprint, height_m: float, level: int | None = None) -> QueryView:
        """Rectify and encode an image at pyramid `level`, by default the one nearest to the ideal."""
        level = round(self.compute_ideal_level(footprint.size * height_m)) if level is None else level
        view = QueryView.from_footprint(self.map_features.encoder, footprint, height_m, get_level_resolution(level))
        self.timer.record_stage("encode")
        return view

    def _verify_match(self, match: Match, last_stage: Stage) -> Match:
        """Return a result of `match_coarse` with its final log-odds."""
        if self._confidence_model is None or match.model_log_odds == -math.inf:
            return match
        model, extractor = self._confidence_model, FeatureExtractor(match, self.map_features, self._load_dino)
        features = run_cascade(
            extractor.get_features, model, match.required_log_odds, min(last_stage, model.last_stage)
        )
        match = replace(match, features=features, model_log_odds=model.compute_log_odds(features))
        if (
            match.is_accepted
            and features.stage > Stage.COARSE
            and match.prior_log_odds <= 0
            and not match.search_penalty
        ):
            match = self._limit_by_neighbors(match, model)
        match = self._mirror_check.check_match(match, self.map_features, model, self._load_dino)
        self.timer.record_stage("verify")
        return match

    def _limit_by_neighbors(self, match: Match, model: ConfidenceModel) -> Match:
        """Extend the margin to the competitors on all sides of `match`, which its window may have excluded.

        Buildings of one plan stand next to each other, so a window that just misses the truth often holds its twin.
        """
        candidate, radius = match.candidate, MATCHER.neighborhood_radius_footprints
        search = replace(match.search, center=candidate.position, radius_limits_footprints=(radius, radius))
        if (best := self.match_coarse(search, candidate.view)) is None:
            return match
        margin = best.features.values["margin"]
        if (
            abs(best.candidate.center - candidate.center)
            > MATCHER.wide_separation_footprints * candidate.view.footprint_size_m
        ):
            margin = candidate.alignment.ranking_score - best.candidate.alignment.ranking_score
        values = {**match.features.values, "margin": min(margin, match.features.values["margin"])}
        features = Features(match.features.stage, values)
        return replace(match, features=features, model_log_odds=model.compute_log_odds(features))

    def _select_view(self, search: SearchRegion, view: QueryView | None) -> QueryView:
        """Return `view` if it suits the heading and height of `search`, and otherwise a new one."""
        if view is None or abs(_compute_view_correction(view, search) - 1) > MATCHER.max_view_mismatch:
            return self.encode_view(search.footprint, search.height_m)
        return view

    def _correlate_view(
        self, search: SearchRegion, view: QueryView, rotation_scales: np.ndarray, peak_count: int
    ) -> tuple[ReferencePatch, np.ndarray, list[Peak]]:
        """Return the map patch around `search`, the view's scores on it, and their peaks within the search radius."""
        center, radius_m = search.center + view.ortho_image.center, search.compute_radius_m(view.height_m)
        level = round(compute_level(view.ortho_image.resolution_m))
        patch = self.map_features.get_patch(search.local_frame, level, center, radius_m + view.footprint_size_m / 2)
        self.timer.record_stage("map")
        scores, best_rotation_scales = compute_scores(view.features, patch.spectrum, rotation_scales)
        center_cell = patch.to_tokens(center) / TOKENS_PER_CELL
        radius_cells = radius_m / (STRIDE * TOKENS_PER_CELL * patch.resolution_m) + 1
        rows, columns = np.ogrid[: scores.shape[0], : scores.shape[1]]
        in_range = (abs(rows - center_cell.imag) <= radius_cells) & (abs(columns - center_cell.real) <= radius_cells)
        masked_scores = np.where(in_range & get_valid_cells(patch.descriptors), scores, -1)
        peaks = find_peaks(masked_scores, best_rotation_scales, peak_count)
        self.timer.record_stage("correlate")
        return patch, scores, peaks

    def _rank_poses(self, search: SearchRegion) -> tuple[list[CameraPose], float]:
        """Return the best poses at any heading and height of a wide region, and its size in calibrated windows."""
        log_height_step = MATCHER.wide_height_step_levels * math.log(2) / LEVELS_PER_OCTAVE
        grid = PoseGrid(self.map_features.encoder, search, log_height_step)
        top_peaks: list[tuple[QueryView, ReferencePatch, Peak]] = []
        window_count = 0.0
        specs = [
            ViewSpec(
                footprint, height_m, get_level_resolution(round(self.compute_ideal_level(footprint.size * height_m)))
            )
            for footprint, height_m in grid.poses
        ]
        # Consecutive views at one resolution share a map patch and its spectrum.
        views = grid.encode_views(sorted(specs, key=lambda spec: spec.resolution_m))
        self.timer.record_stage("encode")
        for view in views:
            patch, _, peaks = self._correlate_view(search, view, grid.rotation_scales, MATCHER.relaxed_peak_count)
            top_peaks += [(view, patch, peak) for peak in peaks]
            top_peaks = sorted(top_peaks, key=lambda item: -item[2].score)[: MATCHER.wide_refined_count]
            area_m2 = get_valid_cells(patch.descriptors).sum() * (STRIDE * TOKENS_PER_CELL * patch.resolution_m) ** 2
            window_count += count_calibrated_windows(area_m2, view.footprint_size_m)
        refined = [Candidate.from_peak(*item) for item in top_peaks]
        self.timer.record_stage("refine")
        selected = select_top_candidates(refined, MATCHER.wide_verified_count, lambda candidate: candidate)
        return [candidate.pose for candidate in selected], window_count

    def _search_wide_area(self, search: SearchRegion, compute_prior: PriorFunction, last_stage: Stage) -> Match | None:
        """Verify the best poses of a wide region one by one."""
        poses, window_count = self._rank_poses(search)
        multiplier = compute_false_match_multiplier(window_count)
        verified = (
            self.find_match(search.narrow_to_pose(pose), None, compute_prior, math.log(multiplier), last_stage)
            for pose in poses
        )
        if not (matches := sorted(filter(None, verified), key=lambda match: -match.model_log_odds)):
            return None
        best = matches[0].candidate
        separation_m = MATCHER.wide_separation_footprints * best.view.footprint_size_m
        competing = [one.model_log_odds for one in matches if abs(one.candidate.center - best.center) > separation_m]
        return replace(matches[0], search_penalty=compute_search_penalty(competing, multiplier))


def compute_log_view_extent(view: QueryView, map_resolution_m: float) -> float:
    """Return the logarithm of the footprint size in map pixels, relative to `FOOTPRINT_SIZE_PX`."""
    extent_px = view.footprint_size_m / max(map_resolution_m, MATCHER.extent_resolution_m)
    return math.log(min(extent_px, MATCHER.max_extent_px) / FOOTPRINT_SIZE_PX)


def _compute_view_correction(view: QueryView, search: SearchRegion) -> complex:
    """Return the rotation-scale factor, in image axes, from `view` to the expected heading and height of `search`."""
    rotation = wrap_angle(get_heading(search.footprint.attitude) - view.heading)
    return cmath.rect(search.height_m / view.height_m, -rotation)
