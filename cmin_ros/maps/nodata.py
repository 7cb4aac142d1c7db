"""Detection of black fill that marks missing data without being declared in the raster's metadata."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class NodataConfig:
    """Thresholds that separate black fill from shadows and dark water."""

    max_fill_luma: int = 1  # gray levels inside JPEG-compressed fill; chosen
    max_strip_luma: int = 4  # mean gray level along a thin strip of fill, which is all ringing; chosen
    max_ringing_luma: int = 24  # gray levels of JPEG ringing on the black side of a fill border; chosen
    min_fill_side_px: int = 25  # chosen. A black region that contains no such square is a shadow.
    ringing_radius_px: int = 16  # derived: one JPEG block
    fringe_px: int = 2  # chosen. Imagery this close to the fill is darkened by it.


NODATA_CONFIG = NodataConfig()
# The result of `mask_black_nodata` at a pixel depends only on pixels within this distance.
NODATA_CONTEXT_PX = NODATA_CONFIG.min_fill_side_px + NODATA_CONFIG.ringing_radius_px + NODATA_CONFIG.fringe_px


def mask_black_nodata(rgba: np.ndarray, downsampling: float) -> None:
    """Make large pure-black regions and their JPEG ringing transparent, in place.

    Args:
        rgba: (h, w, 4) uint8.
        downsampling: 1 at full resolution, or the reduction factor of an overview.
    """
    luma = cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY)
    if luma.min() > NODATA_CONFIG.max_strip_luma:
        return
    side_px = max(5, int(NODATA_CONFIG.min_fill_side_px / downsampling) | 1)
    opaque = rgba[..., 3] > 0
    fill = _open_mask(luma <= NODATA_CONFIG.max_fill_luma, side_px) & opaque  # transparent pixels count as black
    if not opaque.all():
        # A strip along the map's edge may be too thin to contain pure black. Detect it by its outermost pixels.
        border = _dilate_mask(_open_mask(~opaque, side_px), 1) & opaque
        border_length = cv2.boxFilter(border.view(np.uint8), cv2.CV_32F, (side_px, side_px), normalize=False)
        luma_sum = cv2.boxFilter(border * luma, cv2.CV_32F, (side_px, side_px), normalize=False)
        fill |= border & (border_length >= side_px) & (luma_sum <= NODATA_CONFIG.max_strip_luma * border_length)
    if not fill.any():
        return
    dark = (luma <= NODATA_CONFIG.max_ringing_luma) & opaque
    for _ in range(NODATA_CONFIG.ringing_radius_px):
        fill = _dilate_mask(fill, 1) & dark
    rgba[_dilate_mask(fill, NODATA_CONFIG.fringe_px)] = 0


def _open_mask(mask: np.ndarray, side_px: int) -> np.ndarray:
    """Apply a morphological opening with a square kernel."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side_px, side_px), np.uint8)).view(bool)


def _dilate_mask(mask: np.ndarray, radius_px: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8), iterations=radius_px).view(bool)
