"""The scale pyramid: the resolutions at which views and map tiles are encoded. Level 0 is 1 m per pixel."""

import math
from dataclasses import dataclass

LEVELS_PER_OCTAVE = 3


@dataclass(frozen=True)
class PyramidConfig:
    hysteresis_levels: float = 0.6  # chosen: a larger level error schedules a change
    max_error_levels: float = 2.0  # chosen: a larger level error forces a change
    prefetch_delay_frames: int = 16  # chosen; not in seconds, since offline frames arrive as fast as they are matched


PYRAMID = PyramidConfig()


def get_level_resolution(level: int) -> float:
    """Return the resolution of a pyramid level, in meters per pixel."""
    return 2 ** (level / LEVELS_PER_OCTAVE)


def compute_level(resolution_m: float) -> float:
    """Return the fractional pyramid level that has `resolution_m` meters per pixel."""
    return math.log2(resolution_m) * LEVELS_PER_OCTAVE


class PyramidLevelSelector:
    """Select the map pyramid level with hysteresis, delaying a change until its tiles can be prefetched."""

    def __init__(self) -> None:
        self.level = self.target_level = 0
        self._delay_frames = 0

    def select_level(self, ideal_level: float, allow_delay: bool) -> int:
        """Return the level for the next frame, and update `target_level`.

        Args:
            ideal_level: Fractional level that matches the camera footprint.
            allow_delay: If true, defer a change for `prefetch_delay_frames`, unless the level error exceeds
                `max_error_levels`. Pass false when the odometry chain is broken.
        """
        is_due = self._delay_frames > PYRAMID.prefetch_delay_frames
        if is_due or abs(ideal_level - self.level) > PYRAMID.max_error_levels:
            self.level, self._delay_frames = self.target_level, 0
        level_error = abs(ideal_level - self.level)
        if level_error > PYRAMID.hysteresis_levels:
            self.target_level, self._delay_frames = round(ideal_level), self._delay_frames + 1
        else:
            self.target_level, self._delay_frames = self.level, 0
        if not allow_delay or level_error > PYRAMID.max_error_levels:
            self.level, self._delay_frames = self.target_level, 0
        return self.level
