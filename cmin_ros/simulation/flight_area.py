"""The part of a map that a simulated route may use."""

from dataclasses import dataclass

import cv2
import numpy as np

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery


@dataclass(frozen=True)
class FlightAreaConfig:
    """Both values are chosen, and a change alters every seeded flight."""

    max_range_m: float = 2500.0  # from the origin of the flight area, on each axis
    grid_size: int = 400  # cells per side of the occupancy grid


FLIGHT_AREA = FlightAreaConfig()


class FlightArea:
    """A grid of the positions at least `margin_m` inside valid imagery, or as far inside as a small map allows.

    The margin is also reduced until a disc of `min_radius_m` around `center` is free, but not below `min_margin_m`.
    """

    def __init__(
        self,
        imagery: Imagery,
        margin_m: float,
        required_coverage: Imagery | None,
        min_radius_m: float = 0.0,
        min_margin_m: float = 0.0,
    ) -> None:
        outlines, grid_size = np.vstack([part.outline for part in imagery.parts]), FLIGHT_AREA.grid_size
        for lat, lon in [*(part.centre for part in imagery.parts), *outlines]:
            self.local_frame = LocalFrame(float(lat), float(lon))
            extent = self.local_frame.to_meters(*outlines.T).clip(-FLIGHT_AREA.max_range_m, FLIGHT_AREA.max_range_m)
            self._corner = np.array([extent[:, 0].min(), extent[:, 1].max()])
            self._cell_m = float(np.ptp(extent, axis=0).max()) / grid_size
            window = self.local_frame, self._corner[0], self._corner[1], self._cell_m, grid_size, grid_size
            valid = imagery.read(*window).valid & (required_coverage.read(*window).valid if required_coverage else True)
            if valid.any():
                break
        else:
            overlap = f" that overlaps {required_coverage.parts[0].path}" if required_coverage else ""
            raise InputError(f"Cannot generate a route: the map {imagery.parts[0].path} has no valid area{overlap}.")
        padded = np.pad(valid, 1).astype(np.uint8)
        border_distance = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1]
        max_margin_cells = max(border_distance.max() - min_radius_m / self._cell_m, min_margin_m / self._cell_m + 2)
        self._is_free = border_distance >= min(
            margin_m / self._cell_m + 1, 0.7 * border_distance.max(), max_margin_cells
        )
        self.center = self._get_cell_center(np.argwhere(border_distance == border_distance.max())[0, ::-1])
        self._start_cells = np.argwhere(border_distance >= 0.8 * border_distance.max())[:, ::-1]

    def sample_start(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random (east, north) position far from the border, in meters."""
        return self._get_cell_center(np.asarray(rng.choice(self._start_cells)))

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of the (..., 2) east and north positions is free."""
        cells = ((points - self._corner) / (self._cell_m, -self._cell_m)).clip(0, len(self._is_free) - 1).astype(int)
        return self._is_free[cells[..., 1], cells[..., 0]]

    def cast_rays(self, point: np.ndarray, bearings: np.ndarray, max_distance_m: float) -> np.ndarray:
        """Return the free distance in meters from `point` along each bearing, up to `max_distance_m`."""
        distances = np.append(np.arange(0, max_distance_m, self._cell_m / 2), max_distance_m)
        is_free = self.contains_points(point + distances[:, None, None] * to_unit_vector(bearings))
        return distances[np.maximum(np.logical_and.accumulate(is_free).sum(axis=0) - 1, 0)]

    def _get_cell_center(self, cell: np.ndarray) -> np.ndarray:
        return self._corner + (cell + 0.5) * np.array([self._cell_m, -self._cell_m])


def to_unit_vector(bearing: np.ndarray | float) -> np.ndarray:
    """Return the (..., 2) east and north components of a bearing in radians, clockwise from north."""
    return np.stack([np.sin(bearing), np.cos(bearing)], axis=-1)
