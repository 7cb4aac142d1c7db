"""The plots of the HTML report."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmin_ros.evaluation.comparison import TrajectoryComparison
from cmin_ros.evaluation.localization_metrics import MA_THRESHOLDS_M
from cmin_ros.maps.imagery import MAX_WINDOW_M, Imagery

_FIX_COLOR, _COAST_COLOR, _OUTAGE_COLOR, _ELLIPSE_COLOR = "#0a84ff", "#ff9f0a", "#e5322d", "#6b7785"
_MISLEADING_STYLE: dict[str, Any] = {
    "color": _OUTAGE_COLOR,
    "fillstyle": "none",
    "markersize": 9,
    "label": "Misleading",
}
_MAP_WIDTH_PX = 1600
_MIN_MARGIN_M = 60.0


def _create_figure(width: float, height: float, **axes_properties: object) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.add_subplot(**axes_properties)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def plot_trajectory(
    comparison: TrajectoryComparison, imagery: Imagery | None, numbered_indices: list[int]
) -> Figure | None:
    """Plot the trajectory and the ground truth on the map. Return None if neither has a position."""
    estimated, truth = comparison.to_meters(comparison.lat_lons), comparison.to_meters(comparison.true_lat_lons)
    points = np.concatenate([estimated, truth])
    if not len(points := points[np.isfinite(points).all(axis=1)]):
        return None
    size_m = np.ptp(points, axis=0)
    size_m += 2 * max(_MIN_MARGIN_M, 0.05 * size_m.max())
    size_m = np.maximum(size_m, size_m[::-1] * (1.3, 0.4))  # limits the aspect ratio to between 1.3 and 2.5
    (west, south), (east, north) = (points.min(axis=0) + points.max(axis=0)) / 2 + np.outer([-0.5, 0.5], size_m)
    figure, axes = _create_figure(
        10, 9.2 * size_m[1] / size_m[0] + 0.9, xlabel="East, m", ylabel="North, m", facecolor="#d5d9de"
    )
    if imagery and size_m[0] < MAX_WINDOW_M:
        resolution_m = size_m[0] / _MAP_WIDTH_PX
        window = imagery.read(
            comparison.local_frame, west, north, resolution_m, _MAP_WIDTH_PX, round(size_m[1] / resolution_m)
        )
        axes.imshow(np.dstack([window.rgb, window.valid * np.uint8(255)]), extent=(west, east, south, north))
        axes.grid(False)
    if comparison.has_truth.any():
        axes.plot(*truth.T, color="black", linewidth=3)
        axes.plot(*truth.T, color="white", linewidth=1.5, label="Ground truth")
    for state, points, marker, color, label in (
        ("fix", estimated, "o", _FIX_COLOR, "Fix"),
        ("coast", estimated, "o", _COAST_COLOR, "Coasting"),
        ("none", truth, "X", _OUTAGE_COLOR, "No position (at the ground truth)"),
    ):
        if np.isfinite(selected := points[comparison.states == state]).any():
            axes.plot(*selected.T, marker, color=color, markersize=5, mec="white", mew=0.3, label=label)
    if comparison.is_misleading.any():
        axes.plot(*estimated[comparison.is_misleading].T, "o", **_MISLEADING_STYLE)
    for number, index in enumerate(numbered_indices, 1):
        if np.isfinite(point := estimated[index] if comparison.states[index] != "none" else truth[index]).all():
            angle = 2.4 * number  # the golden angle separates the labels of adjacent frames
            axes.annotate(
                str(number),
                point,
                (30 * np.cos(angle), 30 * np.sin(angle)),
                textcoords="offset points",
                bbox={"boxstyle": "circle", "facecolor": "white"},
                arrowprops={"arrowstyle": "-", "color": "white"},
            )
    axes.set(xlim=(west, east), ylim=(south, north), aspect="equal")
    figure.legend(loc="outside upper center", ncols=5, facecolor="#d5d9de", edgecolor="none")
    return figure


def plot_errors(comparison: TrajectoryComparison) -> Figure:
    """Plot the error and the radius of the 95 % ellipse over time."""
    figure, axes = _create_figure(10, 3.2, xlabel="Time, s", ylabel="Meters")
    times_s, radii_m = comparison.elapsed_s, comparison.ellipse_radii_m
    axes.fill_between(times_s, radii_m, color=_ELLIPSE_COLOR, alpha=0.25, linewidth=0, label="95 % ellipse")
    axes.plot(times_s, radii_m, "_", color=_ELLIPSE_COLOR, markersize=3)
    for state, color, label in (("fix", _FIX_COLOR, "Error of a fix"), ("coast", _COAST_COLOR, "Error while coasting")):
        if np.isfinite(errors_m := np.where(comparison.states == state, comparison.errors_m, np.nan)).any():
            axes.plot(times_s, errors_m, ".-", color=color, linewidth=1, markersize=3, label=label)
    if (is_misleading := comparison.is_misleading).any():
        axes.plot(times_s[is_misleading], comparison.errors_m[is_misleading], "o", **_MISLEADING_STYLE)
    if spans := [(outage.start_s, outage.duration_s) for outage in comparison.outages]:
        axes.broken_barh(
            spans, (0, 1), transform=axes.get_xaxis_transform(), color=_OUTAGE_COLOR, alpha=0.2, label="Outage"
        )
    axes.set(ylim=(0, None), xlim=(0, times_s[-1] or 1))
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


def plot_accuracy(comparison: TrajectoryComparison) -> Figure:
    """Plot MA@K against K, up to five times `found_radius_m`. At least one frame must have ground truth."""
    figure, axes = _create_figure(5, 3, xlabel="K, m", ylabel="Frames within K, %", xscale="log", ylim=(0, 102))
    thresholds_m = np.geomspace(0.5, max_threshold_m := round(5 * comparison.found_radius_m), 300)
    fractions = np.searchsorted(np.sort(comparison.metrics.errors_m), thresholds_m) / comparison.has_truth.sum()
    axes.plot(thresholds_m, 100 * fractions, color=_FIX_COLOR)
    axes.axvline(comparison.found_radius_m, color=_ELLIPSE_COLOR, linestyle="--", linewidth=1)
    axes.set_xticks(ticks := (1, *MA_THRESHOLDS_M, max_threshold_m), list(map(str, ticks)))
    return figure


def plot_latency(comparison: TrajectoryComparison) -> Figure:
    figure, axes = _create_figure(5, 3, xlabel="Time, s", ylabel="Latency, ms")
    axes.plot(comparison.elapsed_s, comparison.latencies_ms, ".", color=_FIX_COLOR, markersize=3)
    axes.set_ylim(0)
    return figure
