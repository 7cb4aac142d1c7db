"""Terrain heights around the camera's nadir point."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True, eq=False)
class ElevationPatch:
    """A north-up grid of terrain heights, relative to the ground at the nadir point."""

    heights_m: np.ndarray  # (h, w) float32
    resolution_m: float
    nadir_pixel: tuple[float, float]  # column and row of the nadir point

    def sample_heights(self, east_m: np.ndarray, north_m: np.ndarray) -> np.ndarray:
        """Interpolate heights at 2D arrays of offsets from the nadir point. The grid's border is replicated."""
        columns = (self.nadir_pixel[0] + east_m / self.resolution_m).astype(np.float32)
        rows = (self.nadir_pixel[1] - north_m / self.resolution_m).astype(np.float32)
        return cv2.remap(self.heights_m, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
