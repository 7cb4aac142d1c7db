"""Frame-by-frame comparison of a trajectory with its ground truth."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cmin_ros.errors import InputError
from cmin_ros.evaluation.localization_metrics import (
    CHI_SQUARED_95,
    CHI_SQUARED_999,
    LocalizationMetrics,
    compute_found_radius_m,
)
from cmin_ros.evaluation.replay import RecordedFrame
from cmin_ros.flights.trajectory import TrajectoryRow
from cmin_ros.geometry.local import LocalFrame, compute_major_axis_sigma, compute_offset_m
from cmin_ros.geometry.position import LatLon

_TIME_TOLERANCE_S = 1e-4
_UNKNOWN_POSITION = LatLon(np.nan, np.nan)


@dataclass(frozen=True)
class Outage:
    """Consecutive frames with no position. The duration extends to the next position, or to the last frame."""

    first_index: int
    frame_count: int
    start_s: float
    duration_s: float


def pair_records(rows: Sequence[TrajectoryRow], records: Iterable[RecordedFrame]) -> Iterator[RecordedFrame]:
    """Yield the record with the timestamp of each row. Records that have no row are skipped."""
    remaining = iter(records)
    for row in rows:
        record = next((record for record in remaining if abs(record.time_s - row.time_s) < _TIME_TOLERANCE_S), None)
        if record is None:
            raise InputError(
                f"The recording has no frame at the trajectory's time_s {row.time_s}. "
                "Use the recording, topics and settings that produced the trajectory."
            )
        yield record


class TrajectoryComparison:
    """A trajectory and its ground truth, as arrays with one entry for each row. Unknown values are NaN.

    Attributes:
        lat_lons: (n, 2) estimated latitude and longitude.
        true_lat_lons: (n, 2) ground-truth latitude and longitude.
        elapsed_s: Time since the first frame. It stays constant where the recording's clock jumps back.
        ellipse_radii_m: Radius of the 95 % ellipse in the direction of the ground truth, or else along its major axis.
        footprint_sizes_m: Square root of the frame's area on the ground, or 0 if unknown.
        local_frame: Centered on the first ground truth, or else on the first position.
    """

    def __init__(
        self,
        rows: Sequence[TrajectoryRow],
        truths: Sequence[LatLon | None],
        truth_sigma_m: float = 0.0,
        footprint_sizes_m: np.ndarray | float = 0.0,
    ) -> None:
        self.rows, self.metrics = rows, LocalizationMetrics(truth_sigma_m)
        self.states = np.array([row.state for row in rows])
        self.lat_lons = np.array(
            [_UNKNOWN_POSITION if row.state == "none" else (row.lat, row.lon) for row in rows], float
        )
        self.true_lat_lons = np.array([truth or _UNKNOWN_POSITION for truth in truths], float)
        self.has_truth = np.isfinite(self.true_lat_lons[:, 0])
        self.latencies_ms = np.array([row.ms or np.nan for row in rows])
        self.elapsed_s = np.diff([row.time_s for row in rows], prepend=rows[0].time_s).clip(0).cumsum()
        self.footprint_sizes_m = np.broadcast_to(footprint_sizes_m, len(rows))
        self.is_misleading = np.zeros(len(rows), bool)
        self.errors_m = np.full(len(rows), np.nan)
        self.ellipse_radii_m = np.full(len(rows), np.nan)
        for index in np.flatnonzero(self.states != "none").tolist():
            self._score_row(index)
        origins = (lat_lon for lat_lon in (*self.true_lat_lons, *self.lat_lons) if np.isfinite(lat_lon[0]))
        self.local_frame = LocalFrame(*map(float, next(origins, (0, 0))))

    def _score_row(self, index: int) -> None:
        row = self.rows[index]
        if (covariance := row.covariance) is None or np.linalg.eigvalsh(covariance)[0] <= 0:
            raise InputError(
                f"The trajectory's {row.state} at time_s {row.time_s} has no valid covariance: "
                "cov_ee, cov_en and cov_nn must form a positive definite matrix."
            )
        self.ellipse_radii_m[index] = np.sqrt(CHI_SQUARED_95) * compute_major_axis_sigma(covariance)
        if self.has_truth[index]:
            offset_m = compute_offset_m(*self.true_lat_lons[index], *self.lat_lons[index])
            self.metrics.add_offset(offset_m, covariance, row.state == "fix", float(self.footprint_sizes_m[index]))
            error_m = self.errors_m[index] = self.metrics.errors_m[-1]
            if error_m:
                squared_distance = self.metrics.squared_mahalanobis_distances[-1]
                self.ellipse_radii_m[index] = error_m * np.sqrt(CHI_SQUARED_95 / squared_distance)
                self.is_misleading[index] = squared_distance > CHI_SQUARED_999

    def to_meters(self, lat_lons: np.ndarray) -> np.ndarray:
        """Convert (n, 2) latitudes and longitudes to meters east and north in `local_frame`, preserving NaN."""
        return np.where(np.isfinite(lat_lons), self.local_frame.to_meters(*lat_lons.T.tolist()), np.nan)

    @property
    def found_radius_m(self) -> float:
        """The maximum error of a fix that counts as found, at the median footprint size."""
        return compute_found_radius_m(float(np.median(self.footprint_sizes_m)))

    @property
    def outages(self) -> list[Outage]:
        times_s = np.append(self.elapsed_s, self.elapsed_s[-1]).tolist()
        return [
            Outage(start, stop - start, times_s[start], times_s[stop] - times_s[start])
            for start, stop in find_true_runs(self.states == "none")
        ]

    def select_worst_frames(self, count: int) -> list[int]:
        """Return up to `count` row indices: the largest errors, then the first frames of the longest outages.

        Errors are selected with non-maximum suppression over 2 % of the trajectory. Without ground truth, the ellipse
        radius replaces the error.
        """
        outage_indices = [outage.first_index for outage in sorted(self.outages, key=lambda outage: -outage.duration_s)]
        errors_m = (self.errors_m if self.metrics.errors_m else self.ellipse_radii_m).copy()
        error_indices: list[int] = []
        suppression_radius = len(errors_m) // 50
        while len(error_indices) < count - min(len(outage_indices), count // 2) and np.isfinite(errors_m).any():
            error_indices.append(index := int(np.nanargmax(errors_m)))
            errors_m[max(index - suppression_radius, 0) : index + suppression_radius + 1] = np.nan
        return [*error_indices, *outage_indices][:count]


def find_true_runs(mask: np.ndarray) -> list[list[int]]:
    """Return the half-open index range [start, stop) of each run of true values in a 1D mask."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
