"""The failure reasons, integrity alerts and sensor inconsistencies of a replay, aggregated over its frames."""

from collections import Counter, defaultdict

import numpy as np
from scipy.stats import circmean

from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.diagnostics import SensorInconsistency, find_sensor_inconsistencies
from cmin_ros.tracking.estimate import Estimate, FailureReason, IntegrityAlert
from cmin_ros.tracking.settings import ErrorSettings

_MIN_INCONSISTENT_FRACTION = 0.1  # of the fixes; chosen, as twice the rate at which noise exceeds two sigma
_MOUNT_TOLERANCE_DEG = 20.0  # from a multiple of 90 degrees; chosen, as 2.5 times the default errors.compass_deg
_ALERT_UNITS = {
    IntegrityAlert.MAP_CONTRADICTION: "m",
    IntegrityAlert.COAST_SIGMA_LIMIT: "m",
    IntegrityAlert.COAST_TIME_LIMIT: "s",
}  # the other values are a normalized innovation squared (NIS)


class FaultSummary:
    """Accumulate the faults of each estimate, and describe them for the user."""

    def __init__(self, errors: ErrorSettings) -> None:
        self._errors, self._fix_count = errors, 0
        self._failure_counts: Counter[FailureReason] = Counter()
        self._alert_values: dict[IntegrityAlert, list[float]] = defaultdict(list)
        self._inconsistencies: dict[str, list[SensorInconsistency]] = defaultdict(list)

    def add_estimate(self, estimate: Estimate, frame: Frame | None) -> None:
        if estimate.failure:
            self._failure_counts[estimate.failure] += 1
        for alert, value in estimate.alerts.items():
            self._alert_values[alert].append(value)
        if frame and estimate.position and estimate.kind == "fix":
            self._fix_count += 1
            for inconsistency in find_sensor_inconsistencies(frame, estimate.position, self._errors):
                self._inconsistencies[inconsistency.key].append(inconsistency)

    def format_counts(self) -> list[str]:
        """Return a line for each failure reason and each alert that occurred, with its frame count."""
        return [
            f"{count} x {failure.name.lower()}: {failure.value}"
            for failure, count in self._failure_counts.most_common()
        ] + [
            f"{len(values)} x {alert.name.lower()}, up to {max(values):.1f} {_ALERT_UNITS.get(alert, 'NIS')}: "
            f"{alert.value}"
            for alert, values in self._alert_values.items()
        ]

    def format_warnings(self) -> list[str]:
        """Return a warning for each sensor that disagrees with the map in at least a tenth of the fixes."""
        return [
            f"{items[0].message} This affects {len(items)} of {self._fix_count} fixes. "
            + _describe_residuals(key, [item.residual for item in items])
            for key, items in self._inconsistencies.items()
            if len(items) >= _MIN_INCONSISTENT_FRACTION * self._fix_count
        ]


def _describe_residuals(key: str, residuals: list[float]) -> str:
    if key == "height_residual_m":
        return (
            f"The median of the input minus the map's height is {np.median(residuals):+.0f} m: "
            "check terrain.height_above, terrain.dem and the focal length."
        )
    mean_deg = float(circmean(residuals, 180, -180))
    mount_deg = 90 * round(abs(mean_deg) / 90)
    remedy = (
        f"the camera may be mounted rotated by {mount_deg} deg. Check camera.mount_deg, or the recording's yaw_deg."
        if mount_deg and abs(abs(mean_deg) - mount_deg) <= _MOUNT_TOLERANCE_DEG
        else "calibrate the compass, or raise errors.compass_deg."
    )
    return f"The mean difference is {abs(mean_deg):.0f} deg: {remedy}"
