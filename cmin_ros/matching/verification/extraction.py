"""Computation of the verification features of a match, one stage at a time."""

import math
from dataclasses import dataclass
from typing import Any

from cmin_ros.common.parallel import run_concurrently
from cmin_ros.geometry.position import EastNorth
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.map_features import MapFeatureCache
from cmin_ros.matching.match import Match
from cmin_ros.matching.query_view import FOOTPRINT_SIZE_PX, QueryView
from cmin_ros.matching.refinement import refine_alignment
from cmin_ros.matching.verification.dino_features import compute_dino_features
from cmin_ros.matching.verification.features import Features, Stage
from cmin_ros.matching.verification.whitened_correlation import compute_high_pass_correlation
from cmin_ros.model.dino_extractor import DinoLoader
from cmin_ros.model.presets import IMAGE_SIZE_MULTIPLE


@dataclass(frozen=True)
class FineStageConfig:
    resolution_factor: int = 2  # changing it requires a new calibration


FINE_STAGE = FineStageConfig()


def compute_alignment_features(candidate: Candidate) -> dict[str, float]:
    """Return the features of a candidate that do not depend on its search."""
    ratio, max_ratio = compute_high_pass_correlation(*candidate.aligned_descriptors)
    features = candidate.alignment.features
    return features | {
        "scaled_peak_to_sidelobe": ratio * math.exp(features["log_token_count"] / 2),
        "peak_to_sidelobe": ratio,
        "peak_to_max_sidelobe": max_ratio,
    }


class FeatureExtractor:
    """Compute the later stages' features of one match on demand, each stage once."""

    def __init__(self, match: Match, map_features: MapFeatureCache, load_dino: DinoLoader) -> None:
        self._match, self._map_features, self._load_dino = match, map_features, load_dino
        self._features, self._pose = match.features, match.candidate.pose

    def get_features(self, stage: Stage) -> Features:
        """Return the features up to `stage`, or up to the fine stage if DINOv2 is unavailable."""
        if self._features.stage < Stage.FINE <= stage:
            self._features = Features(Stage.FINE, {**self._features.values, **self._run_fine_stage()})
        if self._features.stage < Stage.DINO <= stage and (dino := self._load_dino()):
            search = self._match.search.narrow_to_pose(self._pose)
            values = compute_dino_features(dino, self._map_features.imagery, search)
            self._features = Features(Stage.DINO, {**self._features.values, **values})
        return self._features.limit_to(stage)

    def _run_fine_stage(self) -> dict[str, float]:
        """Rectify again with the matched pose, and align at a finer resolution, where chance similarity is rare."""
        coarse, search, factor = self._match.candidate, self._match.search, FINE_STAGE.resolution_factor
        footprint, cache = search.narrow_to_pose(coarse.pose).footprint, self._map_features
        resolution_m, side_px = coarse.patch.resolution_m / factor, factor * FOOTPRINT_SIZE_PX
        center = coarse.position + EastNorth(*footprint.center) * coarse.height_m
        encoded: list[Any] = run_concurrently(
            lambda: QueryView.from_footprint(cache.encoder, footprint, coarse.height_m, resolution_m, side_px),
            lambda: cache.encode_window(search.local_frame, resolution_m, center, side_px + IMAGE_SIZE_MULTIPLE),
        )
        view, patch = encoded
        alignment = refine_alignment(view.features, patch.descriptors, 1 + 0j, patch.to_tokens(center), fit_shear=True)
        fine = Candidate(view, patch, alignment)
        self._pose = fine.pose
        return {f"fine_{name}": value for name, value in compute_alignment_features(fine).items()}
