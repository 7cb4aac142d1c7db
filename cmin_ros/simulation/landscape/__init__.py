"""Synthetic landscapes, written as GeoTIFFs of two acquisitions."""

import math
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.windows import Window

from cmin_ros.common.files import write_file_atomically
from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.simulation.landscape.layout import LandscapeLayout
from cmin_ros.simulation.landscape.renderer import LandscapeRenderer

RESOLUTION_M = 0.4
MIN_SIDE_M, MAX_SIDE_M = 100.0, 20_000.0

_BLOCK_SIDE_PX = 1280  # rendered at a time
_TILE_SIDE_PX = 256  # of the GeoTIFF


class Landscape(NamedTuple):
    """The paths of two acquisitions of one area."""

    map: Path  # the reference that frames are matched against
    ground: Path  # the scene that a simulated camera sees


def write_landscape(
    output_directory: str | Path,
    width_m: float = 1000.0,
    height_m: float | None = None,
    seed: int = 0,
    center: tuple[float, float] = (47.0, 8.0),
    scale: float = 1.0,
) -> Landscape:
    """Write map.tif and ground.tif into `output_directory`, and return their paths.

    The landscape is deterministic for `seed`, and square unless `height_m` is given. `center` is (lat, lon).
    `scale` enlarges every object and pixel, so that a large area for a high flight takes as long as a small one.

    Raises:
        InputError: An argument is out of range, or a file cannot be written.
    """
    if not 1 <= scale < math.inf:
        raise InputError(f"scale is {scale:g}; it must be finite and at least 1.")
    size_m, min_m, max_m = (width_m, width_m if height_m is None else height_m), MIN_SIDE_M * scale, MAX_SIDE_M * scale
    if not all(min_m <= side_m <= max_m for side_m in size_m):
        raise InputError(
            f"The landscape is {size_m[0]:g} by {size_m[1]:g} m; its sides must be {min_m:g} to {max_m:g} m."
        )
    if seed < 0:
        raise InputError(f"seed is {seed}; it must be non-negative.")
    layout = LandscapeLayout(size_m[0] / scale, size_m[1] / scale, seed)
    landscape = Landscape(Path(output_directory, "map.tif"), Path(output_directory, "ground.tif"))
    for acquisition_index, path in enumerate(landscape):
        renderer = LandscapeRenderer(layout, seed, acquisition_index, RESOLUTION_M)
        with write_file_atomically(path) as temporary_path:
            try:
                _write_geotiff(temporary_path, renderer, LocalFrame(*center), *size_m, RESOLUTION_M * scale)
            except rasterio.errors.RasterioError as error:
                raise InputError(f"Cannot write {path}: {str(error.__cause__ or error).rstrip('.')}.") from error
    return landscape


def _write_geotiff(
    path: Path,
    renderer: LandscapeRenderer,
    local_frame: LocalFrame,
    width_m: float,
    height_m: float,
    resolution_m: float,
) -> None:
    """Render a JPEG-compressed GeoTIFF with overviews, centered on the origin of `local_frame`."""
    width, height = round(width_m / resolution_m), round(height_m / resolution_m)
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=width,
        height=height,
        count=3,
        dtype="uint8",
        crs=local_frame.crs,
        transform=Affine(resolution_m, 0, -width * resolution_m / 2, 0, -resolution_m, height * resolution_m / 2),
        tiled=True,
        blockxsize=_TILE_SIDE_PX,
        blockysize=_TILE_SIDE_PX,
        compress="jpeg",
        photometric="ycbcr",
        jpeg_quality=90,
        bigtiff="if_safer",
    ) as dataset:
        for top, left in product(range(0, height, _BLOCK_SIDE_PX), range(0, width, _BLOCK_SIDE_PX)):
            block = (left, top, min(_BLOCK_SIDE_PX, width - left), min(_BLOCK_SIDE_PX, height - top))
            dataset.write(np.moveaxis(renderer.render_block(*block), 2, 0), window=Window(*block))
        overview_count = math.ceil(math.log2(max(width, height) / _TILE_SIDE_PX))
        dataset.build_overviews([2 << level for level in range(overview_count)], Resampling.average)
