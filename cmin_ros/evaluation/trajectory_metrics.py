"""The metrics of `cmin report`, and thresholds on them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cmin_ros.errors import InputError
from cmin_ros.evaluation.comparison import TrajectoryComparison
from cmin_ros.evaluation.localization_metrics import MA_THRESHOLDS_M

# The display label and format string of each metric, by its name in JSON and in thresholds.
METRIC_FORMATS = {
    "frames": ("Frames", "{:,}"),
    "duration_s": ("Duration", "{:,.1f} s"),
    "fix_share": ("Frames with a fix", "{:.1%}"),
    "position_share": ("Availability", "{:.1%}"),
    "scored_frames": ("Frames with ground truth", "{:,}"),
    "median_error_m": ("Median error", "{:.2f} m"),
    "p95_error_m": ("95th percentile of error", "{:.2f} m"),
    "max_error_m": ("Maximum error", "{:.2f} m"),
    "rms_error_m": ("RMS error", "{:.2f} m"),
    **{f"ma_{threshold_m}": (f"MA@{threshold_m}", "{:.1%}") for threshold_m in MA_THRESHOLDS_M},
    "inside_95": ("Inside their 95 % ellipse", "{:.1%}"),
    "confidently_wrong": ("False fixes", "{:,}"),
    "outages": ("Outages", "{:,}"),
    "longest_outage_s": ("Longest outage", "{:,.1f} s"),
    "total_outage_s": ("Total outage time", "{:,.1f} s"),
    "median_latency_ms": ("Median latency", "{:.0f} ms"),
    "p99_latency_ms": ("99th percentile of latency", "{:.0f} ms"),
    "max_latency_ms": ("Maximum latency", "{:.0f} ms"),
    "misleading": ("Misleading positions", "{:,}"),
    "misleading_fraction": ("Misleading, of all positions", "{:.1%}"),
    "median_sigma_m": ("Median sigma", "{:.2f} m"),
    "found_fraction": ("Frames found", "{:.1%}"),
    "found_radius_m": ("Radius that counts as found", "{:.0f} m"),
}

TrajectoryMetrics = dict[str, float | None]


def compute_trajectory_metrics(comparison: TrajectoryComparison) -> TrajectoryMetrics:
    """Return every metric in `METRIC_FORMATS`. Undefined ones, such as errors without ground truth, are None."""
    outage_durations_s = [outage.duration_s for outage in comparison.outages]
    errors_m = np.array(comparison.metrics.errors_m)
    latencies_ms = comparison.latencies_ms[np.isfinite(comparison.latencies_ms)]
    scored_count = comparison.has_truth.sum()
    values = {
        "frames": len(comparison.rows),
        "duration_s": comparison.elapsed_s[-1],
        "fix_share": np.mean(comparison.states == "fix"),
        "position_share": np.mean(comparison.states != "none"),
        "scored_frames": scored_count,
        "outages": len(outage_durations_s),
        "longest_outage_s": max(outage_durations_s, default=0.0),
        "total_outage_s": math.fsum(outage_durations_s),
    }
    if scored_count:  # a frame with no position fails every MA@K
        values |= {f"ma_{limit_m}": np.sum(errors_m < limit_m) / scored_count for limit_m in MA_THRESHOLDS_M}
        values |= {
            "confidently_wrong": comparison.metrics.false_fix_count,
            "misleading": comparison.metrics.misleading_count,
            "found_fraction": comparison.metrics.found_count / scored_count,
            "found_radius_m": comparison.found_radius_m,
        }
    if len(errors_m):
        values |= {
            "median_error_m": np.median(errors_m),
            "p95_error_m": np.percentile(errors_m, 95),
            "max_error_m": errors_m.max(),
            "rms_error_m": comparison.metrics.rms_error_m,
            "inside_95": comparison.metrics.inside_95_fraction,
            "misleading_fraction": comparison.metrics.misleading_count / len(errors_m),
            "median_sigma_m": np.median(comparison.metrics.sigmas_m),
        }
    if len(latencies_ms):
        values |= {
            "median_latency_ms": np.median(latencies_ms),
            "p99_latency_ms": np.percentile(latencies_ms, 99),
            "max_latency_ms": latencies_ms.max(),
        }
    return {name: np.asarray(values.get(name)).item() for name in METRIC_FORMATS}


def format_metric(name: str, value: float | None) -> tuple[str, str]:
    """Return the display label of the metric `name`, and `value` with its unit."""
    label, format_string = METRIC_FORMATS[name]
    return label, "unknown" if value is None else format_string.format(value).replace("%", " %")


@dataclass(frozen=True)
class Threshold:
    """An inclusive lower or upper bound on a metric."""

    metric: str
    bound: Literal["min", "max"]
    limit: float

    @classmethod
    def from_option(cls, bound: Literal["min", "max"], text: str) -> "Threshold":
        """Parse the METRIC=VALUE argument of `--min` or `--max`."""
        name, _, value = (part.strip() for part in text.partition("="))
        if name not in METRIC_FORMATS:
            raise InputError(f"--{bound} names the metric {name!r}, which is not one of {', '.join(METRIC_FORMATS)}.")
        try:
            limit = float(value)
        except ValueError:
            limit = math.nan
        is_fraction = "%" in METRIC_FORMATS[name][1]
        if not 0 <= limit < math.inf or (is_fraction and limit > 1):
            expected = "a fraction from 0 to 1" if is_fraction else "a finite, non-negative number"
            raise InputError(f"The value in --{bound} {text} must be {expected}.")
        return cls(name, bound, limit)

    def is_met(self, metrics: TrajectoryMetrics) -> bool:
        """Return whether the metric is defined and within the bound."""
        value = metrics[self.metric]
        return value is not None and (value >= self.limit if self.bound == "min" else value <= self.limit)

    def describe_result(self, metrics: TrajectoryMetrics) -> str:
        value = metrics[self.metric]
        return (
            f"{'Passed' if self.is_met(metrics) else 'Failed'}: "
            f"{self.metric} is {'unknown' if value is None else format(value, 'g')}, "
            f"and must be {'at least' if self.bound == 'min' else 'at most'} {self.limit:g}."
        )
