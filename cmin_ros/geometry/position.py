"""Named types for positions and poses."""

import math
from typing import NamedTuple

import numpy as np


class LatLon(NamedTuple):
    """WGS84 latitude and longitude, in degrees."""

    lat: float
    lon: float


class EastNorth(complex):
    """A position or displacement in a local frame, in meters. Multiplication by a complex factor rotates and scales."""

    __slots__ = ()

    @property
    def east(self) -> float:
        return self.real

    @property
    def north(self) -> float:
        return self.imag

    def __add__(self, other: complex) -> "EastNorth":
        return EastNorth(complex(self) + other)

    def __sub__(self, other: complex) -> "EastNorth":
        return EastNorth(complex(self) - other)

    def __mul__(self, factor: complex) -> "EastNorth":
        return EastNorth(complex(self) * factor)

    def __truediv__(self, divisor: complex) -> "EastNorth":
        return EastNorth(complex(self) / divisor)

    def to_array(self) -> np.ndarray:
        return np.array([self.real, self.imag])


class CameraPose(NamedTuple):
    """The four degrees of freedom that a match measures, in a local frame. Tilt comes from the attitude input."""

    east: float  # meters, of the point under the camera
    north: float
    heading: float  # radians, counterclockwise
    log_height: float  # natural logarithm of the height above the ground in meters

    @property
    def position(self) -> EastNorth:
        return EastNorth(self.east, self.north)

    @property
    def height_m(self) -> float:
        return math.exp(self.log_height)
