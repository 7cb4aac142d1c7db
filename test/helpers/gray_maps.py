"""Single-band maps and a small camera, for the simulation's tests."""

import numpy as np
import rasterio
from affine import Affine

from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery

LOCAL_FRAME = LocalFrame(47, 8)
SMALL_CAMERA = Camera.from_focal_length(160, 120, 125)


def create_gray_map(path, pixels, resolution_m):
    """Write `pixels` as a GeoTIFF centered on `LOCAL_FRAME`, and open it."""
    height, width = pixels.shape
    transform = Affine(resolution_m, 0, -width * resolution_m / 2, 0, -resolution_m, height * resolution_m / 2)
    with rasterio.open(path, "w", "GTiff", width, height, 1, LOCAL_FRAME.crs, transform, "uint8") as dataset:
        dataset.write(pixels.astype(np.uint8), 1)
    return Imagery(path)
