"""Accuracy and consistency of position estimates, accumulated over frames."""

import math
from dataclasses import dataclass, field

import numpy as np

from cmin_ros.geometry.local import compute_major_axis_sigma, compute_offset_m
from cmin_ros.geometry.position import LatLon
from cmin_ros.tracking.estimate import Estimate

MA_THRESHOLDS_M = 3, 5, 10, 20, 50  # the values of K in MA@K, the fraction of errors under K meters
CHI_SQUARED_95 = -2 * math.log(0.05)  # squared Mahalanobis distance of the 95 % ellipse
CHI_SQUARED_999 = -2 * math.log(0.001)  # squared Mahalanobis distance of the 99.9 % ellipse
FALSE_FIX_ERROR_M = 50.0
MIN_FOUND_RADIUS_M = 20.0


def compute_found_radius_m(footprint_size_m: float) -> float:
    """Return the maximum error of a fix that counts as found."""
    return max(MIN_FOUND_RADIUS_M, footprint_size_m / 10)


@dataclass
class LocalizationMetrics:
    """Counts over all frames, and lists with one entry for each frame that has a position.

    A misleading position is a fix or a coasting position whose 99.9 % ellipse excludes the ground truth. A false fix
    is a misleading position that is also over `FALSE_FIX_ERROR_M` off.
    """

    truth_sigma_m: float = 0.0  # standard deviation of the ground truth on each axis; added to each covariance
    frame_count: int = 0
    fix_count: int = 0
    found_count: int = 0
    misleading_count: int = 0
    false_fix_count: int = 0
    errors_m: list[float] = field(default_factory=list)
    sigmas_m: list[float] = field(default_factory=list)  # along the major axis
    squared_mahalanobis_distances: list[float] = field(default_factory=list)

    def add_estimate(self, estimate: Estimate, truth: LatLon, footprint_size_m: float = 0.0) -> None:
        if (position := estimate.position) is None:
            self.frame_count += 1
        else:
            offset_m = compute_offset_m(*truth, position.lat, position.lon)
            self.add_offset(offset_m, position.covariance, estimate.kind == "fix", footprint_size_m)

    def add_offset(
        self, offset_m: np.ndarray, covariance: np.ndarray, is_fix: bool, footprint_size_m: float = 0.0
    ) -> None:
        """Add a frame whose position is `offset_m`, with shape (2,), east and north of the ground truth."""
        self.frame_count += 1
        error_m = math.hypot(*offset_m)
        squared_distance = float(offset_m @ np.linalg.solve(covariance + self.truth_sigma_m**2 * np.eye(2), offset_m))
        self.fix_count += is_fix
        self.found_count += is_fix and error_m <= compute_found_radius_m(footprint_size_m)
        is_misleading = squared_distance > CHI_SQUARED_999
        self.misleading_count += is_misleading
        self.false_fix_count += is_misleading and error_m > FALSE_FIX_ERROR_M
        self.errors_m.append(error_m)
        self.sigmas_m.append(compute_major_axis_sigma(covariance))
        self.squared_mahalanobis_distances.append(squared_distance)

    @property
    def availability(self) -> float:
        """The fraction of frames with a fix or a coasting position, or 0 if there is no frame."""
        return len(self.errors_m) / max(self.frame_count, 1)

    @property
    def rms_error_m(self) -> float:
        return math.sqrt(np.mean(np.square(self.errors_m)))

    @property
    def inside_95_fraction(self) -> float:
        """The fraction of positions whose 95 % ellipse contains the ground truth."""
        return float(np.mean(np.array(self.squared_mahalanobis_distances) <= CHI_SQUARED_95))

    def __str__(self) -> str:
        counts = (
            f"{self.frame_count} frames: {len(self.errors_m)} positions ({self.availability:.1%} availability), "
            f"{self.fix_count} fixes, {self.found_count} found, {self.misleading_count} misleading, "
            f"{self.false_fix_count} false fixes"
        )
        if not self.errors_m:
            return counts
        return (
            f"{counts}; error {np.median(self.errors_m):.2f} m median, {self.rms_error_m:.2f} m RMS, "
            f"{max(self.errors_m):.1f} m maximum; sigma {np.median(self.sigmas_m):.1f} m median; "
            f"{self.inside_95_fraction:.1%} inside their 95 % ellipse"
        )
