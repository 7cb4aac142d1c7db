"""Conversion between WGS84 coordinates and local east-north coordinates in meters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from pyproj import Geod, Proj

from cmin_ros.geometry.position import EastNorth, LatLon

WGS84 = Geod(ellps="WGS84")


@dataclass(frozen=True)
class LocalFrame:
    """A transverse Mercator projection with its origin at (lat, lon). Its scale error within 10 km is under 2 ppm."""

    lat: float
    lon: float

    @classmethod
    def from_rounded_origin(cls, lat: float, lon: float) -> "LocalFrame":
        """Create the frame at the nearest tenth of a degree, so that nearby positions use the same grid."""
        return cls(round(float(lat), 1), round(float(lon), 1))

    @property
    def crs(self) -> str:
        return f"+proj=tmerc +lat_0={self.lat:.10f} +lon_0={self.lon:.10f} +datum=WGS84 +units=m +no_defs"

    @cached_property
    def _projection(self) -> Proj:
        return Proj(self.crs)

    def to_east_north(self, lat_lon: LatLon) -> EastNorth:
        """Project one position into this frame."""
        return EastNorth(*self._projection(lat_lon[1], lat_lon[0]))

    def to_lat_lon(self, point: EastNorth) -> LatLon:
        """Convert one point of this frame to WGS84."""
        lon, lat = self._projection(point.real, point.imag, inverse=True)
        return LatLon(lat, lon)

    def to_meters(self, lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
        """Project arrays of latitudes and longitudes to (..., 2) meters east and north."""
        return np.stack(self._projection(lon, lat), axis=-1)

    def to_degrees(self, points_m: ArrayLike) -> np.ndarray:
        """Convert (..., 2) meters east and north to (..., 2) latitude and longitude."""
        points = np.asarray(points_m, float)
        lon, lat = self._projection(points[..., 0], points[..., 1], inverse=True)
        return np.stack([lat, lon], axis=-1)


def compute_offset_m(lat: float, lon: float, to_lat: float, to_lon: float) -> np.ndarray:
    """Return the (2,) displacement in meters east and north along the geodesic from (lat, lon) to (to_lat, to_lon)."""
    bearing_deg, _, distance_m = WGS84.inv(lon, lat, to_lon, to_lat)
    return distance_m * np.array([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg))])


def compute_major_axis_sigma(covariance: np.ndarray) -> float:
    """Return the standard deviation along the major axis of `covariance`."""
    return math.sqrt(max(np.linalg.eigvalsh(covariance)[-1], 0))


def parse_lat_lon(value: str | Iterable[float]) -> LatLon:
    """Parse and validate a "LAT,LON" string or a pair of numbers.

    Raises:
        ValueError: `value` is invalid. The message is a clause, which the caller prefixes with the name and value.
    """
    try:
        lat, lon = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        raise ValueError("it should be LAT,LON in degrees") from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError("latitude should be within ±90 and longitude within ±180")
    return LatLon(lat, lon)
