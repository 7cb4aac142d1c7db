"""Classification of an area into cells with no map, with too little texture to match, and with a good map."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.gdal import detect_driver
from cmin_ros.maps.imagery import Imagery, MapWindow
from cmin_ros.maps.preparation.area import (
    MAX_ZOOM,
    Area,
    Box,
    check_tile_count,
    compute_tile_size_m,
    densify_route,
    to_degrees,
    to_tile_coordinates,
)
from cmin_ros.maps.preparation.pack import list_pack_tiles
from cmin_ros.maps.source import to_sphere_points

NO_MAP, LOW_TEXTURE, GOOD = range(3)
MIN_TEXTURE = 3.7  # gray levels per pixel at VIEW_SIDE_PX; chosen, and checked by benchmarks/low_texture.py
VIEW_SIDE_PX = 128

_MAX_PREVIEW_SIDE_PX = 1400


def measure_texture(window: MapWindow) -> float:
    """Return the RMS gradient in the direction where it is smallest, in gray levels per pixel.

    This is the square root of the structure tensor's smaller eigenvalue. It is near 0 for water and for crop rows.
    """
    gray = cv2.GaussianBlur(cv2.cvtColor(window.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.7)
    interior = cv2.erode(window.valid.view(np.uint8), np.ones((7, 7), np.uint8))  # the map's border is not texture
    gradients = (np.array(np.gradient(gray)) * interior).reshape(2, -1)
    return math.sqrt(max(np.linalg.eigvalsh(gradients @ gradients.T / gray.size)[0], 0))


def read_view(imagery: Imagery, lat: float, lon: float, side_m: float, side_px: int = VIEW_SIDE_PX) -> MapWindow:
    """Read the north-up square that is centered on a position."""
    return imagery.read(LocalFrame(lat, lon), -side_m / 2, side_m / 2, side_m / side_px, side_px, side_px)


def list_cells(imagery: Imagery, area: Area | None, footprint_size_m: float) -> tuple[np.ndarray, int]:
    """Return the (n, 2) tiles of about `footprint_size_m` in `area`, or in the whole map if None, and their zoom."""
    lat = area.mean_lat if area else imagery.parts[0].centre.lat
    zoom = min(round(math.log2(compute_tile_size_m(lat, 0) / footprint_size_m)), MAX_ZOOM)
    if area:
        return area.list_tiles(zoom, centers_only=True), zoom
    cells = np.zeros((0, 2), int)
    for part in imagery.parts:
        if part.path.is_file() and detect_driver(part.path) == "MBTiles":
            part_cells = list_pack_tiles(part.path, zoom)
        else:
            lats, lons = part.outline.T
            lons = (lons - part.centre.lon + 180) % 360 - 180 + part.centre.lon
            part_cells = Box(lats.min(), lons.min(), lats.max(), lons.max()).list_tiles(zoom, centers_only=True)
        cells = np.unique(np.vstack([cells, part_cells]), axis=0)
        check_tile_count(len(cells))
    return cells, zoom


@dataclass(frozen=True)
class Coverage:
    """The class of each cell of an area. A cell is a Web Mercator tile of `zoom`."""

    cells: np.ndarray  # (n, 2) columns and rows
    zoom: int
    labels: np.ndarray  # (n,) NO_MAP, LOW_TEXTURE or GOOD
    preview: np.ndarray  # RGBA image of the map over the cells' bounding box

    @classmethod
    def from_imagery(
        cls, imagery: Imagery, cells: np.ndarray, zoom: int, footprint_size_m: float, on_cell: Callable[[], None]
    ) -> "Coverage":
        """Classify each cell by a view of `footprint_size_m` at its center. `on_cell` reports progress."""
        origin, grid_size = cells.min(axis=0), np.ptp(cells, axis=0) + 1
        pixels_per_cell = min(_MAX_PREVIEW_SIDE_PX / grid_size.max(), VIEW_SIDE_PX)
        side_px = math.ceil(pixels_per_cell)
        preview = np.zeros((*((grid_size[::-1] - 1) * pixels_per_cell).astype(int) + side_px, 4), np.uint8)
        labels = np.full(len(cells), NO_MAP, np.uint8)
        for index, (cell, (lat, lon)) in enumerate(zip(cells, to_degrees(cells + 0.5, zoom), strict=True)):
            lon = math.remainder(lon, 360)
            view = read_view(imagery, lat, lon, footprint_size_m)
            if view.valid[VIEW_SIDE_PX // 2, VIEW_SIDE_PX // 2]:
                labels[index] = LOW_TEXTURE if measure_texture(view) < MIN_TEXTURE else GOOD
            left, top = ((cell - origin) * pixels_per_cell).astype(int)
            rgb, valid = read_view(imagery, lat, lon, compute_tile_size_m(lat, zoom), side_px)
            preview[top : top + side_px, left : left + side_px] = np.dstack([rgb, valid * np.uint8(255)])
            on_cell()
        return cls(cells, zoom, labels, preview)

    def to_cell_coordinates(self, lat_lon: np.ndarray) -> np.ndarray:
        """Convert (n, 2) latitude and longitude to fractional columns and rows, unwrapped across 180° like `cells`."""
        tiles, world_columns = to_tile_coordinates(lat_lon, self.zoom), 2**self.zoom
        return tiles - np.round((tiles[:, :1] - self.cells[0, 0]) / world_columns) * (world_columns, 0)

    def compute_metrics(self, route: np.ndarray | None) -> dict[str, float]:
        """Return the area of each class and, for an (n, 2) `route`, its length in each class and its longest gap."""
        sizes_m = np.array([compute_tile_size_m(lat, self.zoom) for lat, _ in to_degrees(self.cells + 0.5, self.zoom)])
        no_map, weak, good = np.bincount(self.labels, sizes_m**2 / 1e6, 3).tolist()
        metrics = {"good_km2": good, "weak_km2": weak, "no_map_km2": no_map}
        if route is not None and len(route) > 1:
            points = densify_route(route)
            cell_labels = dict(zip(map(tuple, self.cells.tolist()), self.labels.tolist(), strict=True))
            route_cells = self.to_cell_coordinates(points[1:]).astype(int).tolist()
            labels = [cell_labels.get(tuple(cell), NO_MAP) for cell in route_cells]
            steps_m = np.linalg.norm(np.diff(to_sphere_points(points), axis=0), axis=1)
            no_map, weak, good = np.bincount(labels, steps_m, 3).tolist()
            runs = groupby(zip(labels, steps_m.tolist(), strict=True), lambda step: step[0] == GOOD)
            gap_m = max((sum(step_m for _, step_m in run) for is_good, run in runs if not is_good), default=0.0)
            metrics |= {"route_good_m": good, "route_weak_m": weak, "route_no_map_m": no_map, "longest_gap_m": gap_m}
        return {name: round(value, 3 if name.endswith("km2") else 0) for name, value in metrics.items()}
