"""Mission areas as sets of Web Mercator tiles: (n, 2) arrays of columns from the west and rows from the north."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.spatial import cKDTree

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import WGS84
from cmin_ros.maps.source import to_sphere_points
from cmin_ros.maps.tiles import EQUATOR_M

MAX_TILE_COUNT = 100_000
MAX_ROUTE_M = 5e6
MAX_LATITUDE = 85.0
MAX_ZOOM = 22
TILE_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])  # offsets from a tile's index, clockwise

_ROUTE_STEP_M = 20.0
_INITIAL_ZOOM = 3  # from this zoom on, the point of a tile farthest from its center is a corner


def to_tile_coordinates(lat_lon: np.ndarray, zoom: int) -> np.ndarray:
    """Convert (..., 2) latitude and longitude to fractional tile columns and rows."""
    x, y = lat_lon[..., 1] / 360, -np.arcsinh(np.tan(np.radians(lat_lon[..., 0]))) / math.tau
    return (np.stack([x, y], axis=-1) + 0.5) * 2**zoom


def to_degrees(tiles: np.ndarray, zoom: int) -> np.ndarray:
    """Convert (..., 2) fractional tile columns and rows to latitude and longitude."""
    x, y = np.moveaxis(tiles / 2**zoom - 0.5, -1, 0)
    return np.stack([np.degrees(np.arctan(np.sinh(-y * math.tau))), x * 360], axis=-1)


def compute_tile_size_m(lat: float, zoom: int) -> float:
    """Return the side length of a tile on the ground."""
    return EQUATOR_M * math.cos(math.radians(lat)) / 2**zoom


def check_tile_count(tile_count: int) -> None:
    """Raise InputError if `tile_count` exceeds `MAX_TILE_COUNT`."""
    if tile_count > MAX_TILE_COUNT:
        raise InputError(
            f"The area needs at least {tile_count:,} tiles; the limit is {MAX_TILE_COUNT:,} tiles. "
            "Reduce or split the area, or use a coarser resolution."
        )


@dataclass(frozen=True)
class Box:
    """A bounding box in degrees."""

    south: float
    west: float
    north: float
    east: float  # less than `west` if the box crosses 180°

    @property
    def mean_lat(self) -> float:
        return (self.south + self.north) / 2

    def list_tiles(self, zoom: int, centers_only: bool = False) -> np.ndarray:
        """Return the tiles that intersect the area, or with `centers_only` those whose center is inside it.

        Across 180° the columns continue past 2**zoom - 1.
        """
        _check_latitudes(np.array([self.south, self.north]))
        east = self.east + 360 * (self.east < self.west)
        start, stop = to_tile_coordinates(np.array([[self.north, self.west], [self.south, east]]), zoom)
        start = np.floor(start + centers_only / 2)
        stop = np.maximum(np.ceil(stop - centers_only / 2), start + 1)
        left, top, right, bottom = map(int, (*start, *stop))
        check_tile_count((right - left) * (bottom - top))
        return np.mgrid[left:right, top:bottom].reshape(2, -1).T


@dataclass(frozen=True)
class Corridor:
    """The area within `margin_m` of a route or of a rally point."""

    route: np.ndarray  # (n, 2) latitude and longitude
    margin_m: float
    rally_points: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))  # (m, 2) latitude and longitude

    @property
    def mean_lat(self) -> float:
        return float(self.route[:, 0].mean())

    def list_tiles(self, zoom: int, centers_only: bool = False) -> np.ndarray:
        """Return the tiles as `Box.list_tiles` does, by a quadtree descent that prunes tiles outside the margin."""
        points = np.vstack([densify_route(self.route), self.rally_points])
        _check_latitudes(points[:, 0])
        tree, initial_zoom = cKDTree(to_sphere_points(points)), min(_INITIAL_ZOOM, zoom)
        tiles = np.mgrid[: 1 << initial_zoom, : 1 << initial_zoom].reshape(2, -1).T
        margin_m = 1.011 * self.margin_m  # the sphere is larger than the ellipsoid by up to this factor
        for level in range(initial_zoom + 1, zoom + 1):
            tiles = (2 * tiles[:, None] + TILE_CORNERS).reshape(-1, 2)
            centers = to_sphere_points(to_degrees(tiles + 0.5, level))
            corners = to_sphere_points(to_degrees(tiles[:, None] + TILE_CORNERS, level))
            radii_m = np.linalg.norm(corners - centers[:, None], axis=2).max(axis=1) + _ROUTE_STEP_M / 2
            max_distances_m = np.maximum(radii_m, margin_m) if centers_only and level == zoom else radii_m + margin_m
            tiles = tiles[tree.query(centers, distance_upper_bound=max_distances_m.max())[0] <= max_distances_m]
            check_tile_count(len(tiles))
        if np.ptp(tiles[:, 0]) > 2**zoom / 2:  # the corridor crosses 180°
            tiles[tiles[:, 0] < 2**zoom / 2, 0] += 1 << zoom
        return np.unique(tiles, axis=0)


Area = Box | Corridor


def densify_route(route: np.ndarray) -> np.ndarray:
    """Interpolate (n, 2) latitudes and longitudes along geodesics, with at most `_ROUTE_STEP_M` between points."""
    lengths_m = WGS84.line_lengths(route[:, 1], route[:, 0]) if len(route) > 1 else []
    if sum(lengths_m) > MAX_ROUTE_M:
        raise InputError(
            f"The route is {sum(lengths_m) / 1000:,.0f} km long, over the limit of {MAX_ROUTE_M / 1000:,.0f} km."
        )
    segments = (
        WGS84.inv_intermediate(
            lon, lat, to_lon, to_lat, npts=int(length_m / _ROUTE_STEP_M) + 1, terminus_idx=0, return_back_azimuth=True
        )
        for ((lat, lon), (to_lat, to_lon)), length_m in zip(pairwise(route), lengths_m, strict=True)
    )
    return np.vstack([route[:1], *(np.column_stack([segment.lats, segment.lons]) for segment in segments)])


def _check_latitudes(lats: np.ndarray) -> None:
    if np.abs(lats).max() > MAX_LATITUDE:
        raise InputError(
            f"The area extends to {np.abs(lats).max():g}° of latitude, but Web Mercator tiles end at {MAX_LATITUDE:g}°."
        )
