"""A synthetic digital elevation model (DEM) of hills for any map."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery

_RESOLUTION_M, _MARGIN_M = 10.0, 500.0
_MIN_ELEVATION_M = 400.0  # over the map
_WAVELENGTHS_M = 1400, 1100, 800, 450


def write_synthetic_dem(path: Path, imagery: Imagery, relief_m: float, seed: int = 0) -> Path:
    """Write a DEM whose elevation range over `imagery` is `relief_m`, and return `path`."""
    local_frame, rng = LocalFrame(*imagery.parts[0].centre), np.random.default_rng(seed)
    half_extent_m = np.abs(local_frame.to_meters(*imagery.parts[0].outline.T)).max(axis=0)
    half_size_px = np.ceil((half_extent_m + _MARGIN_M) / _RESOLUTION_M)
    east, south = np.meshgrid(*((np.arange(-count, count) + 0.5) * _RESOLUTION_M for count in half_size_px))
    elevations = np.zeros_like(east)
    for wavelength in _WAVELENGTHS_M:
        angle, phase = rng.uniform(0, 2 * np.pi, 2)
        elevations += wavelength * np.sin(
            (east * np.cos(angle) + south * np.sin(angle)) * 2 * np.pi / wavelength + phase
        )
    map_elevations = elevations[(abs(east) <= half_extent_m[0]) & (abs(south) <= half_extent_m[1])]
    elevations = _MIN_ELEVATION_M + (elevations - map_elevations.min()) * relief_m / np.ptp(map_elevations)
    transform = Affine(
        _RESOLUTION_M, 0, -half_size_px[0] * _RESOLUTION_M, 0, -_RESOLUTION_M, half_size_px[1] * _RESOLUTION_M
    )
    with rasterio.open(path, "w", "GTiff", *east.shape[::-1], 1, local_frame.crs, transform, "float32") as dataset:
        dataset.write(elevations, 1)
    return path
