"""The stages of verification, and the named features that each one adds.

A checkpoint's calibration holds one coefficient for each stage and feature, under the key `<stage>.<feature>`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Stage(IntEnum):
    """In the order of execution, which is also the order of cost."""

    COARSE = 1  # the correlation and its refinement, at about 128 px per footprint
    FINE = 2  # a second alignment at a finer resolution
    DINO = 3  # a comparison of DINOv2 features


# Each lowers the cross-validated loss on held-out views, and no other feature that was tried does so measurably.
_COARSE = (
    "mean_similarity",  # weighted mean cosine similarity of aligned tokens
    "log_likelihood",  # mean log-likelihood ratio of the aligned offset against its neighbors
    "overlap",  # fraction of the view that has map data
    "log_token_count",  # logarithm of the number of tokens in that overlap
    # The whitened correlation over its standard deviation at other shifts, times the root of that number. The ratio
    # alone grows as the overlap shrinks, because most shifts then overlap nothing.
    "scaled_peak_to_sidelobe",
    "peak_z_score",  # correlation peak, in standard deviations above the window's mean
)
_FINE = (*_COARSE, "fine_log_token_count", "fine_peak_to_max_sidelobe")  # the ratio to the maximum at other shifts
FEATURE_NAMES = {Stage.COARSE: _COARSE, Stage.FINE: _FINE, Stage.DINO: (*_FINE, "dino_peak_to_max_sidelobe")}

# These are computed but not fitted. Stored calibrations have coefficients for them.
UNFITTED_FEATURE_NAMES = (
    "margin",  # ranking score minus that of the best competitor; it also caps the log-odds
    "inlier_ratio",  # fraction of the token matches that agree with the fitted transform
    "peak_to_sidelobe",
    "peak_to_max_sidelobe",
    "log_search_size",  # logarithm of the number of poses that were scored
    "log_view_extent",  # logarithm of the footprint size in map pixels
    "fine_log_likelihood",
    "dino_log_coverage",  # logarithm of the fraction of the view that has map data
)


@dataclass(frozen=True)
class Features:
    """The verification features of one candidate, up to and including `stage`."""

    stage: Stage
    values: Mapping[str, float]

    def limit_to(self, stage: Stage) -> "Features":
        """Return these features without the stages after `stage`."""
        return Features(min(stage, self.stage), self.values)

    def to_array(self) -> np.ndarray:
        """Return the values in the order of `FEATURE_NAMES[self.stage]`."""
        return np.array([self.values[name] for name in FEATURE_NAMES[self.stage]])


def list_calibration_keys(stage: Stage) -> list[str]:
    """Return the keys of a stage's coefficients in a checkpoint: one for each feature, then the bias."""
    return [f"{stage.name.lower()}.{name}" for name in (*FEATURE_NAMES[stage], "bias")]
