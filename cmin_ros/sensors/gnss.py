"""Conversion of GNSS messages to positions."""

import math
from dataclasses import dataclass
from typing import Any

from cmin_ros.sensors.conversions import get_stamp_s

STATUS_NO_FIX, STATUS_FIX = -1, 0  # values of sensor_msgs/NavSatStatus


@dataclass(frozen=True)
class InitialPosition:
    """A WGS84 position from GNSS or from the user, which can initialize the tracker."""

    lat: float
    lon: float
    sigma_m: float | None = None  # horizontal standard deviation; None if unknown
    time_s: float | None = None  # None means the time of the next frame
    altitude_m: float = math.nan  # above the WGS84 ellipsoid

    @classmethod
    def from_nav_sat_fix(cls, fix: Any) -> "InitialPosition | None":
        """Convert a NavSatFix. Return None if it has no valid position."""
        if fix.status.status == STATUS_NO_FIX or not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180):
            return None
        variance = max(fix.position_covariance[0], fix.position_covariance[4])
        sigma_m = math.sqrt(variance) if 0 < variance < math.inf else None
        return cls(fix.latitude, fix.longitude, sigma_m, get_stamp_s(fix), fix.altitude)
