"""All values of one bag topic, for interpolation at any stamp."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

from cmin_ros.flights.bags.storage import Bag
from cmin_ros.sensors.conversions import extract_attitude, get_stamp_s
from cmin_ros.sensors.gnss import STATUS_FIX, InitialPosition
from cmin_ros.sensors.time_series import TimeSeriesBuffer, interpolate_linear, interpolate_quaternions

# Scoring rule of docs/recordings.md: the ground truth needs a fix within the first limit on both sides of a stamp,
# or one fix within the second.
_MAX_FIX_INTERPOLATION_S = 1.5
_MAX_FIX_EXTRAPOLATION_S = 0.02


class GeodeticPosition(NamedTuple):
    lat: float
    lon: float
    altitude_m: float  # above the WGS84 ellipsoid


class TopicSeries:
    """The values of `topic`, which may be None, in one segment for each reset of the stamps' clock.

    `extract_value` maps a message type and a deserialized message to a value, or to None if there is none.
    """

    def __init__(
        self,
        bag: Bag,
        topic: str | None,
        extract_value: Callable[[str, Any], Any],
        create_buffer: Callable[[], TimeSeriesBuffer],
    ) -> None:
        self._segments: list[TimeSeriesBuffer] = []
        self._segment_starts_s: list[float] = []  # on the recorder's clock
        reset_threshold_s = TimeSeriesBuffer.CLOCK_RESET_THRESHOLD_S
        for message, deserialized in bag.read_deserialized([topic] if topic else []):
            time_s = get_stamp_s(deserialized) or message.recorded_s
            if not self._segments or time_s < self._segments[-1].latest_time_s - reset_threshold_s:
                self._segments.append(create_buffer())
                self._segment_starts_s.append(message.recorded_s)
            self._segments[-1].add_sample(time_s, extract_value(message.message_type, deserialized))

    def get_value_at(self, time_s: float, recorded_s: float = -math.inf) -> Any | None:
        """Return the value at the stamp `time_s`, or None. `recorded_s` selects the segment, by default the first."""
        index = max(bisect_right(self._segment_starts_s, recorded_s) - 1, 0)
        return self._segments[index].get_value_at(time_s) if self._segments else None


def read_position_series(bag: Bag, topic: str | None) -> TopicSeries:
    """Read a NavSatFix topic as `GeodeticPosition` values."""
    return TopicSeries(
        bag,
        topic,
        _extract_position,
        lambda: TimeSeriesBuffer(_MAX_FIX_INTERPOLATION_S, _interpolate_positions, None, _MAX_FIX_EXTRAPOLATION_S),
    )


def read_attitude_series(bag: Bag, topic: str | None, max_age_s: float) -> TopicSeries:
    """Read an attitude topic as (x, y, z, w) quaternions from the body frame to east-north-up."""
    return TopicSeries(bag, topic, extract_attitude, lambda: TimeSeriesBuffer(max_age_s, interpolate_quaternions, None))


def _extract_position(message_type: str, fix: Any) -> GeodeticPosition | None:
    position = InitialPosition.from_nav_sat_fix(fix)
    is_fix = fix.status.status >= STATUS_FIX
    return GeodeticPosition(position.lat, position.lon, position.altitude_m) if position and is_fix else None


def _interpolate_positions(start: GeodeticPosition, end: GeodeticPosition, fraction: float) -> GeodeticPosition:
    """Interpolate linearly, with longitude wrapped at the antimeridian."""
    return GeodeticPosition(
        interpolate_linear(start.lat, end.lat, fraction),
        math.remainder(start.lon + fraction * math.remainder(end.lon - start.lon, 360), 360),
        interpolate_linear(start.altitude_m, end.altitude_m, fraction),
    )
