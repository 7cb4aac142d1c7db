"""Types and helpers for datasets that pair a camera image with a map window."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from cmin_ros.geometry.attitude import make_gimbal_attitude
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame


@dataclass(frozen=True)
class LocalizationTask:
    """The input of a method that finds the point under the camera in a north-up map window."""

    frame: Frame
    imagery: Imagery
    prior: LatLon  # the window's center
    window_size_m: tuple[float, float]  # width, height


@dataclass(frozen=True)
class Sample:
    """A lazily loaded sample. `open` yields the task and its ground truth, or raises InputError."""

    name: str
    open: Callable[[], AbstractContextManager[tuple[LocalizationTask, LatLon]]]


def make_nadir_frame(image: np.ndarray, bearing_deg: float | None) -> Frame:
    """Return a nadir frame of unknown height. `bearing_deg` is that of the image's top, clockwise from north."""
    height, width = image.shape[:2]
    camera = Camera.from_focal_length(width, height, max(width, height))
    return Frame(0.0, image, camera, make_gimbal_attitude(bearing_deg or 0, -90, 0), None, bearing_deg is not None)


def perturb_lat_lon(lat_lon: LatLon, max_offset_m: float, seed: tuple[int, ...]) -> LatLon:
    """Return `lat_lon` with a uniform random offset of up to `max_offset_m` on each axis."""
    offset = EastNorth(*np.random.default_rng(seed).uniform(-max_offset_m, max_offset_m, 2))
    return LocalFrame(*lat_lon).to_lat_lon(offset)
