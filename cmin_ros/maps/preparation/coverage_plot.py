"""The PNG plot of `cmin maps check`."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from cmin_ros.maps.preparation.area import TILE_CORNERS, to_degrees
from cmin_ros.maps.preparation.coverage import LOW_TEXTURE, NO_MAP, Coverage

_OVERLAY_STYLES = {LOW_TEXTURE: ("Weak (low texture)", "#ffb000"), NO_MAP: ("No map", "#d6006e")}


def save_coverage_plot(path: Path, coverage: Coverage, route: np.ndarray | None, attribution: str) -> None:
    """Plot the map with its low-texture and missing cells, and `route` as (n, 2) latitude and longitude."""
    (left, top), (right, bottom) = coverage.cells.min(axis=0), coverage.cells.max(axis=0) + 1
    height_inches = float(np.clip(9 * (bottom - top) / (right - left), 2.5, 10)) + 1.2
    figure = Figure(figsize=(10, height_inches), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.imshow(coverage.preview, extent=(left, right, bottom, top))
    for label, (legend_text, color) in _OVERLAY_STYLES.items():
        squares = coverage.cells[coverage.labels == label][:, None] + TILE_CORNERS
        axes.add_collection(PolyCollection(list(squares), facecolors=color, alpha=0.5, linewidths=0, label=legend_text))
    if route is not None:
        axes.plot(*coverage.to_cell_coordinates(route).T, color="#00d5ff", linewidth=1.5, label="Route")
    axes.xaxis.set_major_formatter(lambda column, _: f"{to_degrees(np.array([column, 0]), coverage.zoom)[1]:.4f}°")
    axes.yaxis.set_major_formatter(lambda row, _: f"{to_degrees(np.array([0, row]), coverage.zoom)[0]:.4f}°")
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_xlabel("\n".join(textwrap.wrap(attribution, 140, max_lines=3)), fontsize=8, parse_math=False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, format="png")
