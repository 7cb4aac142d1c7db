"""Rejection of matches that result from a mirrored camera or map.

A mirrored image of a symmetric scene, such as a stadium, can pass every verification stage. Mirroring it back then
gives an even better match at the same position.
"""

import math
from dataclasses import replace

from cmin_ros.geometry.camera import Camera
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.coarse_search import compute_scores, find_peaks
from cmin_ros.matching.map_features import MapFeatureCache
from cmin_ros.matching.match import Match
from cmin_ros.matching.pyramid import compute_level
from cmin_ros.matching.search_region import PoseGrid, SearchRegion, ViewSpec
from cmin_ros.matching.verification.confidence_model import ACCEPT_LOG_ODDS, ConfidenceModel
from cmin_ros.matching.verification.extraction import FeatureExtractor, compute_alignment_features
from cmin_ros.matching.verification.features import Features, Stage
from cmin_ros.model.dino_extractor import DinoLoader

_REFINED_PEAK_COUNT = 2


class MirrorCheck:
    """The check for one map. A camera and a map are mirrored either always or never, so a clear pass is remembered."""

    def __init__(self) -> None:
        self._passed_cameras: set[Camera] = set()

    def is_required(self, match: Match) -> bool:
        """Return false after a clear pass, and for a match that is rejected anyway or that the prior supports."""
        is_decisive = min(match.required_log_odds, match.model_log_odds) >= ACCEPT_LOG_ODDS
        return is_decisive and match.search.footprint.image.camera not in self._passed_cameras

    def record_pass(self, match: Match, mirrored_log_odds: float) -> None:
        """Record that the mirrored image scored lower. The pass is clear if that image would not be accepted."""
        if mirrored_log_odds < ACCEPT_LOG_ODDS:
            self._passed_cameras.add(match.search.footprint.image.camera)

    def check_match(
        self, match: Match, map_features: MapFeatureCache, model: ConfidenceModel, load_dino: DinoLoader
    ) -> Match:
        """Return `match`, with negative log-odds if the mirrored image scores higher at the first and last stage."""
        if not self.is_required(match):
            return match
        candidate, search = _match_mirrored_image(map_features, match)
        features = Features(Stage.COARSE, {**match.features.values, **compute_alignment_features(candidate)})
        coarse_log_odds = model.predict_log_odds(features)
        if coarse_log_odds < model.predict_log_odds(match.features.limit_to(Stage.COARSE)):
            self.record_pass(match, coarse_log_odds)
            return match
        mirrored = replace(match, search=search, candidate=candidate, features=features)
        features = FeatureExtractor(mirrored, map_features, load_dino).get_features(match.features.stage)
        difference = model.predict_log_odds(match.features) - model.predict_log_odds(features)
        return replace(match, model_log_odds=difference, is_mirrored=True) if difference < 0 else match


def _match_mirrored_image(map_features: MapFeatureCache, match: Match) -> tuple[Candidate, SearchRegion]:
    """Return the best candidate of the mirrored image at any heading, within one footprint size of `match`."""
    candidate, resolution_m = match.candidate, match.candidate.patch.resolution_m
    level = round(compute_level(resolution_m))
    patch = map_features.get_patch(match.search.local_frame, level, candidate.center, candidate.view.footprint_size_m)
    search = replace(
        match.search,
        footprint=match.search.footprint.mirror_east_west(),
        height_m=candidate.height_m,
        heading_range=math.pi,
        log_height_range=0,
    )
    grid = PoseGrid(map_features.encoder, search, log_height_step=1)
    peaks = [
        (view, patch, peak)
        for view in grid.encode_views([ViewSpec(*pose, resolution_m) for pose in grid.poses])
        for peak in find_peaks(*compute_scores(view.features, patch.spectrum, grid.rotation_scales), 1)
    ]
    peaks.sort(key=lambda item: -item[2].score)
    refined = (Candidate.from_peak(*item) for item in peaks[:_REFINED_PEAK_COUNT])
    return max(refined, key=lambda one: one.alignment.ranking_score), search
