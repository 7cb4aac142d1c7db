"""The DINOv2 stage: the whitened correlation of DINOv2 features of an aligned view and of the map."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from cmin_ros.common.parallel import run_concurrently
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.search_region import SearchRegion
from cmin_ros.matching.verification.whitened_correlation import compute_sidelobe_ratios
from cmin_ros.model.dino_extractor import DinoFeatureExtractor
from cmin_ros.model.dinov2 import PATCH_SIZE_PX, POSITION_GRID_SIZE


@dataclass(frozen=True)
class DinoStageConfig:
    footprint_size_px: int = 270  # chosen
    view_side_tokens: int = 24  # chosen. The map gets one more token on each side, so that the borders do not coincide.
    min_token_count: int = 16  # chosen
    whitening_regularization: float = 0.3  # added to the eigenvalues of the Gram matrix of unit tokens; chosen


DINO_STAGE = DinoStageConfig()


def compute_dino_features(dino: DinoFeatureExtractor, imagery: Imagery, search: SearchRegion) -> dict[str, float]:
    """Return this stage's features for a camera at the central pose of `search`."""
    resolution_m = search.footprint.size * search.height_m / DINO_STAGE.footprint_size_px
    image = search.footprint.rectify_image(search.height_m, resolution_m, DINO_STAGE.view_side_tokens * PATCH_SIZE_PX)
    map_side_tokens = DINO_STAGE.view_side_tokens + 2
    map_side_px = map_side_tokens * PATCH_SIZE_PX
    window = imagery.read_square(
        search.local_frame, search.center + image.center, map_side_px * resolution_m, map_side_px
    )
    # The features contain their position embedding. With the same embeddings, any two images would correlate.
    query, reference = run_concurrently(
        lambda: dino(image.rgb, image.valid, 0), lambda: dino(*window, POSITION_GRID_SIZE - map_side_tokens)[1:-1, 1:-1]
    )
    overlap = (query[..., 0] != 0) & (reference[..., 0] != 0)
    coverage = max(overlap.sum(), DINO_STAGE.min_token_count) / (DINO_STAGE.footprint_size_px / PATCH_SIZE_PX) ** 2
    ratio = 0.0
    if overlap.sum() >= DINO_STAGE.min_token_count:
        _, ratio = compute_sidelobe_ratios(_whiten_tokens(query, overlap), _whiten_tokens(reference, overlap))
    return {"dino_peak_to_max_sidelobe": ratio, "dino_log_coverage": math.log(coverage)}


def _whiten_tokens(features: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Decorrelate the masked tokens from each other, so that content that repeats within the image has less weight."""
    tokens = torch.from_numpy(features[mask])
    tokens = torch.nn.functional.normalize((tokens - tokens.mean(0)) / (tokens.std(0) + 1e-3))
    eigenvalues, eigenvectors = torch.linalg.eigh(tokens @ tokens.T)
    whitened = np.zeros_like(features)
    gains = (eigenvalues + DINO_STAGE.whitening_regularization).rsqrt()
    whitened[mask] = eigenvectors * gains @ eigenvectors.T @ tokens
    return whitened
