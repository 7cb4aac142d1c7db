"""The coarse search: FFT correlation of a view with a reference patch, over a grid of rotations and scales.

Image coordinates are complex numbers x + 1j * y, with x to the right and y down. A rotation-scale factor is the
complex number that multiplies them.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from cmin_ros.matching.feature_map import TOKENS_PER_CELL, FeatureMap, compute_norms
from cmin_ros.model.correlation import Spectrum, correlate, spectrum


@dataclass(frozen=True)
class CoarseSearchConfig:
    rotation_scale_step: float = 0.12  # radians, and log scale; chosen
    suppression_radius_cells: int = 2  # chosen
    max_batch_elements: int = 4_000_000  # chosen: bounds the memory of one batch of transforms


COARSE_SEARCH = CoarseSearchConfig()


@dataclass(frozen=True)
class Peak:
    score: float  # mean cosine similarity
    rotation_scale: complex
    translation: complex  # of the view's center in the patch, in tokens


def sample_interval(radius: float, step: float) -> np.ndarray:
    """Return the fewest evenly spaced values such that every point of ±`radius` is within `step` / 2 of one."""
    count = max(1, math.ceil(2 * radius / step - 1e-6))
    return (np.arange(count) - (count - 1) / 2) * 2 * radius / count


def sample_rotation_scales(rotation_range: float, log_scale_range: float) -> np.ndarray:
    """Return rotation-scale factors that cover ±`rotation_range` radians and ±`log_scale_range`."""
    step = COARSE_SEARCH.rotation_scale_step
    return np.exp(sample_interval(log_scale_range, step)[:, None] + 1j * sample_interval(rotation_range, step)).ravel()


def get_valid_cells(descriptors: np.ndarray) -> np.ndarray:
    """Return the mask of the cells that have imagery, given (h, w, channels) token descriptors."""
    return descriptors[::TOKENS_PER_CELL, ::TOKENS_PER_CELL, 0] != 0


def compute_reference_spectrum(pooled_descriptors: np.ndarray, view_side_tokens: int) -> Spectrum:
    """Transform (h, w, channels) cell descriptors, for correlation with views of up to `view_side_tokens`."""
    return spectrum(torch.from_numpy(pooled_descriptors).permute(2, 0, 1), (view_side_tokens // TOKENS_PER_CELL,) * 2)


def build_templates(view: FeatureMap, rotation_scales: np.ndarray) -> torch.Tensor:
    """Return (len(rotation_scales), channels, h, w) warped cells, weighted so that correlation gives a mean."""
    weighted = view.pooled.descriptors * view.pooled.weight[..., None]
    center = (len(weighted) - 1) / 2 * (1 + 1j)
    templates = np.empty((len(rotation_scales), *weighted.shape), np.float32)
    for factor, template in zip(rotation_scales, templates, strict=True):
        offset = center * (1 - factor)
        matrix = np.array([[factor.real, -factor.imag, offset.real], [factor.imag, factor.real, offset.imag]])
        cv2.warpAffine(weighted, matrix, weighted.shape[1::-1], template)
        template /= compute_norms(template).sum() + 1e-6
    return torch.from_numpy(templates).permute(0, 3, 1, 2)


def compute_scores(view: FeatureMap, reference: Spectrum, rotation_scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest mean cosine similarity with the view centered on each cell corner, and its rotation-scale."""
    batch_size = max(1, COARSE_SEARCH.max_batch_elements // (2 * reference.values.numel()))
    batches = build_templates(view, rotation_scales).split(batch_size)
    scores, indices = torch.cat([correlate(batch, reference) for batch in batches]).max(dim=0)
    return scores.numpy(), rotation_scales[indices.numpy()]


def find_peaks(scores: np.ndarray, rotation_scales: np.ndarray, count: int) -> list[Peak]:
    """Return up to `count` peaks by non-maximum suppression, highest first. A score of -1 excludes a cell."""
    remaining, radius = scores.copy(), COARSE_SEARCH.suppression_radius_cells
    peaks: list[Peak] = []
    while len(peaks) < count and remaining.max() > -1:
        row, column = map(int, np.unravel_index(remaining.argmax(), remaining.shape))
        translation = complex(column, row) * TOKENS_PER_CELL
        peaks.append(Peak(float(scores[row, column]), complex(rotation_scales[row, column]), translation))
        remaining[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1] = -1
    return peaks
