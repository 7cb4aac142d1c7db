"""Buffering and interpolation of timestamped sensor values."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation


def interpolate_linear(start: float, end: float, fraction: float) -> float:
    return start + fraction * (end - start)


def interpolate_quaternions(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    """Return the spherical linear interpolation of two (x, y, z, w) quaternions."""
    start_rotation = Rotation.from_quat(start)
    rotation_vector = (start_rotation.inv() * Rotation.from_quat(end)).as_rotvec()
    return (start_rotation * Rotation.from_rotvec(fraction * rotation_vector)).as_quat()


class TimeSeriesBuffer:
    """The most recent samples of one sensor, for interpolation at any time between them.

    Args:
        max_age_s: A sample further than this from the query time is not used.
        interpolate: Function of the earlier value, the later value and a fraction from 0 to 1.
        capacity: Maximum number of samples, or None for no limit.
        max_extrapolation_s: Maximum distance from the query time of a sample that has none on the other side.
    """

    DEFAULT_CAPACITY = 4000  # 10 s of a 400 Hz IMU
    CLOCK_RESET_THRESHOLD_S = 1.0  # a larger backward step of the stamps means that the clock was reset

    def __init__(
        self,
        max_age_s: float,
        interpolate: Callable[[Any, Any, float], Any],
        capacity: int | None = DEFAULT_CAPACITY,
        max_extrapolation_s: float = math.inf,
    ) -> None:
        self._max_age_s, self._max_extrapolation_s = max_age_s, max_extrapolation_s
        self._interpolate = interpolate
        self._samples: deque[tuple[float, Any]] = deque(maxlen=capacity)
        self.latest_time_s = -math.inf  # of any sample, valid or not

    def add_sample(self, time_s: float, value: Any | None) -> None:
        """Append a sample, unless it is out of order. A `value` of None is invalid and only updates `latest_time_s`."""
        if time_s < self.latest_time_s - self.CLOCK_RESET_THRESHOLD_S:
            self._samples.clear()
        elif time_s < self.latest_time_s:
            return
        self.latest_time_s = time_s
        if value is not None:
            self._samples.append((time_s, value))

    def get_value_at(self, time_s: float) -> Any | None:
        """Interpolate at `time_s`. Return the nearer sample if the other is stale, and None if both are."""
        next_index = bisect_left(self._samples, time_s, key=itemgetter(0))
        neighbors = [self._samples[index] for index in (next_index - 1, next_index) if 0 <= index < len(self._samples)]
        usable = [sample for sample in neighbors if abs(sample[0] - time_s) <= self._max_age_s]
        if len(usable) < 2:
            return usable[0][1] if usable and abs(usable[0][0] - time_s) <= self._max_extrapolation_s else None
        (start_s, start), (end_s, end) = usable
        return self._interpolate(start, end, (time_s - start_s) / (end_s - start_s))
