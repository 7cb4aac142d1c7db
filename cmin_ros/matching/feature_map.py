"""Dense descriptors of an image: one for each token, and pooled into cells for the coarse search."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cmin_ros.model.encoder import Encoder
from cmin_ros.model.presets import IMAGE_SIZE_MULTIPLE, STRIDE

# Along each axis. Pooled descriptors cost a quarter to correlate, and tolerate twice the rotation and scale error.
TOKENS_PER_CELL = 2


@dataclass(frozen=True)
class FeatureMap:
    descriptors: np.ndarray  # (h, w, channels) float32, unit length; zero where the image is invalid
    weight: np.ndarray  # (h, w) float32, in 0..1

    @cached_property
    def pooled(self) -> "FeatureMap":
        """The feature map with one descriptor for each cell."""
        return FeatureMap(pool_descriptors(self.descriptors * self.weight[..., None], 1e-12), _pool_mean(self.weight))

    @cached_property
    def valid_tokens(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the n valid tokens: (n, 2) row and column, (n,) offset x + 1j * y from the center, and (n,) weight."""
        indices = np.ascontiguousarray(np.argwhere(self.weight > 0))
        offsets = (1 - len(self.weight)) / 2 * (1 + 1j) + indices[:, 1] + 1j * indices[:, 0]
        return indices, offsets, self.weight[self.weight > 0]


def extract_features(encoder: Encoder, rgb: np.ndarray, valid: np.ndarray) -> FeatureMap:
    """Encode the bounding box of the valid pixels, and return a feature map that covers the whole image."""
    shape = valid.shape[0] // STRIDE, valid.shape[1] // STRIDE
    features = FeatureMap(np.zeros((*shape, encoder.channels), np.float32), np.zeros(shape, np.float32))
    if valid.any():
        rows, columns = _find_valid_span(valid.max(axis=1)), _find_valid_span(valid.max(axis=0))
        descriptors, weight = encoder(rgb[rows, columns], valid[rows, columns])
        corner = rows.start // STRIDE, columns.start // STRIDE
        paste_array(features.descriptors, (descriptors * (weight > 0)).permute(1, 2, 0).cpu().numpy(), *corner)
        paste_array(features.weight, weight.cpu().numpy(), *corner)
    return features


def paste_array(target: np.ndarray, source: np.ndarray, top: int, left: int) -> None:
    """Copy `source` into `target` with its corner at (top, left), clipped to the bounds of `target`."""
    clipped = source[max(-top, 0) : target.shape[0] - top, max(-left, 0) : target.shape[1] - left]
    top, left = max(top, 0), max(left, 0)
    target[top : top + clipped.shape[0], left : left + clipped.shape[1]] = clipped


def compute_norms(descriptors: np.ndarray) -> np.ndarray:
    """Return the (h, w) Euclidean norms of (h, w, channels) descriptors."""
    return np.sqrt(np.einsum("ijc,ijc->ij", descriptors, descriptors))


def pool_descriptors(descriptors: np.ndarray, min_norm: float = 0.3) -> np.ndarray:
    """Average the descriptors of each cell, and divide by the larger of their norm and `min_norm`."""
    pooled = _pool_mean(descriptors)
    pooled /= np.maximum(compute_norms(pooled), min_norm)[..., None]
    return pooled


def _pool_mean(values: np.ndarray) -> np.ndarray:
    """Return the 2x2 mean, which bilinear downscaling by 2 computes."""
    return cv2.resize(values, (values.shape[1] // TOKENS_PER_CELL, values.shape[0] // TOKENS_PER_CELL))


def _find_valid_span(valid: np.ndarray) -> slice:
    """Return a slice around the true entries whose length the encoder accepts. It may omit one token at each end."""
    first, last = map(int, np.flatnonzero(valid)[[0, -1]])
    length = IMAGE_SIZE_MULTIPLE * max(1, math.ceil((last + 1 - first - 2 * STRIDE) / IMAGE_SIZE_MULTIPLE))
    start = min(max(round((first + last + 1 - length) / (2 * STRIDE)) * STRIDE, 0), len(valid) - length)
    return slice(start, start + length)
