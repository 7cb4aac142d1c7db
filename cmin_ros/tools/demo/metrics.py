"""Per-frame outcomes of a demo flight, and their summary metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.geometry.position import LatLon
from cmin_ros.tools.demo.scenario import Phase

MAX_EXCLUDED_RECOVERY_FRAMES = 10  # after the jump; further frames without a fix lower `fix_share`


@dataclass(frozen=True)
class FrameOutcome:
    """The localizer's result for one frame, with the true position."""

    phase: Phase
    time_s: float
    truth: LatLon
    lat_lon: LatLon | None
    sigma_m: float  # along the major axis
    is_map_fix: bool  # false when coasting
    latency_ms: float

    @property
    def error_m(self) -> float:
        """Horizontal error, or NaN without a position."""
        return float(np.linalg.norm(compute_offset_m(*self.truth, *self.lat_lon))) if self.lat_lon else np.nan


@dataclass(frozen=True)
class DemoMetrics:
    """Summary of a flight. The field names are the keys of the `--json` output."""

    fix_share: float  # fraction of frames with a fix, excluding the blackout and the recovery
    median_error_m: float | None  # of fixes
    max_error_m: float | None  # of fixes and coasting positions
    recovery_frames: int | None  # between the jump and the next fix, or None if there is no fix
    median_latency_ms: float

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[FrameOutcome]) -> "DemoMetrics":
        after_jump = [outcome for outcome in outcomes if outcome.phase == "after"]
        recovery_frames = next((index for index, outcome in enumerate(after_jump) if outcome.is_map_fix), None)
        excluded_count = min(recovery_frames or 0, MAX_EXCLUDED_RECOVERY_FRAMES)
        included = [outcome for outcome in outcomes if outcome.phase == "before"] + after_jump[excluded_count:]
        errors_m = [outcome.error_m for outcome in included if outcome.is_map_fix]
        return cls(
            len(errors_m) / len(included),
            round(float(np.median(errors_m)), 2) if errors_m else None,
            max((round(outcome.error_m, 2) for outcome in outcomes if outcome.lat_lon), default=None),
            recovery_frames,
            round(float(np.median([outcome.latency_ms for outcome in included])), 1),
        )

    def format_summary(self, jump_description: str) -> str:
        if self.median_error_m is None:
            return "No frame gave a fix."
        recovery = "never resumed" if self.recovery_frames is None else f"resumed at frame {self.recovery_frames + 1}"
        return (
            f"Fixes on {self.fix_share:.0%} of frames, with a median error of {self.median_error_m:.1f} m "
            f"(maximum {self.max_error_m:.1f} m) and a median latency of {self.median_latency_ms:.0f} ms.\n"
            f"After {jump_description}, fixes {recovery}. "
            f"Up to {MAX_EXCLUDED_RECOVERY_FRAMES} frames before that fix are excluded from the metrics."
        )
