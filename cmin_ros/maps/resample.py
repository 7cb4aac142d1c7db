"""Resampling of a map source onto a north-up grid in a local frame.

Colors are premultiplied by alpha throughout, so no-data does not bleed into imagery and adjacent maps have no seam.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.nodata import NODATA_CONTEXT_PX, mask_black_nodata
from cmin_ros.maps.source import MapSource, apply_affine


@dataclass(frozen=True)
class ResamplingConfig:
    """Tolerances of the piecewise-affine reprojection and of its anti-aliasing filter."""

    max_affine_error_px: float = 0.02  # output pixels; chosen. A grid with a larger error is split.
    max_block_side_px: int = 2048  # source pixels; chosen. A grid that needs a larger block is split.
    # Meters from the local frame's origin; chosen. Within it, a map's projected outline bounds the map.
    max_outline_distance_m: float = 200e3
    # Source over output pixel size; chosen. Above 1, because exact ratios are common and rounding would flip the level.
    max_upsampling: float = 1.05
    min_gaussian_downsampling: float = 1.45  # factor; chosen. A box filter aliases, so a Gaussian does at least this.
    antialiasing_sigma_px: float = 0.42  # output pixels; chosen


CONFIG = ResamplingConfig()
# In grid sizes from the center. The first point is the center.
_CONTROL_POINTS = np.array([(x, y) for y in (0, -0.5, 0.5) for x in (0, -0.5, 0.5)])


@dataclass(frozen=True)
class OutputGrid:
    """A north-up pixel grid. (west, north) is the outer corner of pixel (0, 0), in meters in `local_frame`."""

    local_frame: LocalFrame
    west: float
    north: float
    resolution_m: float
    width: int
    height: int

    @property
    def size(self) -> np.ndarray:
        return np.array([self.width, self.height])

    def to_degrees(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) columns and rows, measured from the outer corner, to latitude and longitude."""
        return self.local_frame.to_degrees(pixels * (self.resolution_m, -self.resolution_m) + (self.west, self.north))

    def crop_to_box(self, left: int, top: int, right: int, bottom: int) -> "OutputGrid":
        west, north = self.west + left * self.resolution_m, self.north - top * self.resolution_m
        return OutputGrid(self.local_frame, west, north, self.resolution_m, right - left, bottom - top)


def composite_source(source: MapSource, grid: OutputGrid, canvas: np.ndarray) -> None:
    """Fill the transparent part of `canvas`, the (h, w, 4) uint8 RGBA pixels of `grid`, from `source`."""
    outline = grid.local_frame.to_meters(*source.info.outline.T)
    if np.abs(outline).max() > CONFIG.max_outline_distance_m:
        _composite_region(source, grid, canvas)
        return
    # Process only the source's bounding box, so that a mosaic of many small maps stays fast.
    pixels = (outline - (grid.west, grid.north)) / (grid.resolution_m, -grid.resolution_m)
    margin = 3 + source.info.resolution_m / grid.resolution_m + 0.01 * np.ptp(pixels, axis=0).max()
    left, top = (pixels.min(axis=0) - margin).clip(0, grid.size).astype(int).tolist()
    right, bottom = (pixels.max(axis=0) + margin).clip(0, grid.size).astype(int).tolist()
    if left < right and top < bottom:
        _composite_region(source, grid.crop_to_box(left, top, right, bottom), canvas[top:bottom, left:right])


def _composite_region(source: MapSource, grid: OutputGrid, canvas: np.ndarray) -> None:
    """Composite with one affine transform if possible, and otherwise recurse on the two halves of the longer side."""
    if _try_composite_affine(source, grid, canvas) or grid.size.max() == 1:
        return
    width, height = grid.width, grid.height
    if width > height:
        halves = (0, 0, width // 2, height), (width // 2, 0, width, height)
    else:
        halves = (0, 0, width, height // 2), (0, height // 2, width, height)
    for left, top, right, bottom in halves:
        _composite_region(source, grid.crop_to_box(left, top, right, bottom), canvas[top:bottom, left:right])


def _try_composite_affine(source: MapSource, grid: OutputGrid, canvas: np.ndarray) -> bool:
    """Approximate the projection over `grid` by an affine transform, and composite. Return false to request a split."""
    size = grid.size
    offsets = _CONTROL_POINTS * size
    points = source.projection.from_degrees(grid.to_degrees(offsets + size / 2))
    if not (is_in_domain := np.isfinite(points).all(axis=1)).all():
        return not is_in_domain.any()
    points = source.projection.unwrap_points(points, points[0, 0])
    center = points.mean(axis=0)
    jacobian = (points - center).T @ offsets / (offsets**2).sum(axis=0)  # least squares: the offsets are orthogonal
    error_px = np.abs((points - center) @ np.linalg.pinv(jacobian).T - offsets).max()
    if error_px > CONFIG.max_affine_error_px and size.max() > 8:
        return False
    x_period = source.projection.x_period
    for x_shift in (0, -x_period, x_period) if x_period else (0,):  # the map may lie across the antimeridian
        pixels = apply_affine(~source.finest_level.transform, points + np.array([x_shift, 0]))
        padding = 1 + np.ptp(pixels, axis=0).max() / size.max()
        if (pixels.max(axis=0) > -padding).all() and (pixels.min(axis=0) < source.finest_level.size + padding).all():
            origin = center + np.array([x_shift, 0]) - jacobian @ (size / 2)
            if not _try_warp_source(source, jacobian, origin, canvas):
                return False
    return True


def _try_warp_source(source: MapSource, jacobian: np.ndarray, origin: np.ndarray, canvas: np.ndarray) -> bool:
    """Composite `source`, given that the canvas point p is at `jacobian @ p + origin` in the source's CRS.

    Returns:
        False, with `canvas` unchanged, if the source block would exceed `CONFIG.max_block_side_px`.
    """
    size = np.array(canvas.shape[1::-1])
    jacobians = [np.reshape((~level.transform)[:6], (2, 3))[:, :2] @ jacobian for level in source.levels]
    scales = [np.linalg.norm(matrix, axis=1) for matrix in jacobians]  # source pixels per canvas pixel, by source axis
    level_index = max((i for i, scale in enumerate(scales) if scale.min() * CONFIG.max_upsampling >= 1), default=0)
    jacobian, origin = jacobians[level_index], apply_affine(~source.levels[level_index].transform, origin)

    # Downsample the level with a box filter that is aligned to the source's pixels, then with a Gaussian.
    box_size = np.maximum(scales[level_index] / CONFIG.min_gaussian_downsampling, 1).astype(int)
    sigma = CONFIG.antialiasing_sigma_px * np.sqrt(np.maximum((scales[level_index] / box_size) ** 2 - 1, 0))
    radius = np.round(2.5 * sigma).astype(int)
    jacobian, origin = jacobian / box_size[:, None], origin / box_size
    control_pixels = (_CONTROL_POINTS + 0.5) * size @ jacobian.T + origin
    start = np.floor(control_pixels.min(axis=0)).astype(int) - radius - 1
    stop = np.ceil(control_pixels.max(axis=0)).astype(int) + radius + 1
    if ((stop - start) * box_size).max() > CONFIG.max_block_side_px:
        return False

    downsampling = scales[0][0] / scales[level_index][0]
    block = _read_masked_block(source, level_index, start * box_size, stop * box_size, downsampling)
    if box_size.max() > 1:
        block = cv2.resize(block, (stop - start).tolist(), interpolation=cv2.INTER_AREA)
    if radius.any():
        block = cv2.GaussianBlur(block, (2 * radius + 1).tolist(), sigmaX=sigma[0] + 1e-6, sigmaY=sigma[1] + 1e-6)
    matrix = np.column_stack([jacobian, origin - start + jacobian @ (0.5, 0.5) - 0.5])  # OpenCV uses pixel centers
    _blend_behind(canvas, cv2.warpAffine(block, matrix, size.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))
    return True


def _read_masked_block(
    source: MapSource, level_index: int, start: np.ndarray, stop: np.ndarray, downsampling: float
) -> np.ndarray:
    """Read the (column, row) range [start, stop) of a level as RGBA, transparent outside the map and in black fill."""
    start, stop = start - NODATA_CONTEXT_PX, stop + NODATA_CONTEXT_PX
    block = np.zeros((*(stop - start)[::-1], 4), np.uint8)
    clipped_start, clipped_stop = np.maximum(start, 0), np.minimum(stop, source.levels[level_index].size)
    if (clipped_start < clipped_stop).all():
        (left, top), (width, height) = clipped_start.tolist(), (clipped_stop - clipped_start).tolist()
        x, y = clipped_start - start
        block[y : y + height, x : x + width] = source.read_block(level_index, left, top, width, height)
        mask_black_nodata(block, math.floor(downsampling * CONFIG.max_upsampling))
    return block[NODATA_CONTEXT_PX:-NODATA_CONTEXT_PX, NODATA_CONTEXT_PX:-NODATA_CONTEXT_PX]


def _blend_behind(canvas: np.ndarray, layer: np.ndarray) -> None:
    """Add `layer` to `canvas` in place, weighted in each pixel so that the total alpha does not exceed 255."""
    if not canvas.any():
        canvas[:] = layer
        return
    weight = np.minimum((255 - canvas[..., 3]).astype(np.float32) / np.maximum(layer[..., 3], 1), 1)
    canvas[:] = cv2.add(canvas, cv2.multiply(layer, cv2.merge([weight] * 4), dtype=cv2.CV_8U))
