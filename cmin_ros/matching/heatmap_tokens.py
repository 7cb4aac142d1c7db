"""The inputs of the heatmap head: cached SFEM tokens of the map, and the tokens of a view around several points.

Pixels are complex numbers x + 1j * y, with x to the east and y to the south. The map's pixels are counted from the
origin of the local frame, at the resolution of a pyramid level.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.matching.feature_map import paste_array
from cmin_ros.matching.map_features import MAP_CACHE, TILE_SIDE_TOKENS, MapFeatureCache, read_tile_window
from cmin_ros.model.encoder import Encoder, ImageTokens
from cmin_ros.model.presets import IMAGE_SIZE_MULTIPLE, STRIDE

VIEW_PX, WINDOW_PX = 128, 384  # the paper's sizes

_TILE_PX = TILE_SIDE_TOKENS * STRIDE


@dataclass(frozen=True)
class HeatmapInputConfig:
    # Derived: training keeps the view's center about this far from the window's border. A multiple of 32.
    window_margin_px: int = 32
    point_offset_footprints: float = 0.25  # chosen: the points are then inside a 16:9 frame at any heading
    max_tile_count: int = 48  # derived: covers the widest search; a tile takes 2 MB for cmin-nano, 11 MB for cmin-b
    single_use_tile_count: int = 9  # derived: covers one window


HEATMAP_INPUT = HeatmapInputConfig()


class LogitMap(NamedTuple):
    """The logits that a view's center lies in each token of a rectangle of the map."""

    logits: np.ndarray  # (h, w); the minimum where the map has no data
    valid: np.ndarray  # (h, w) bool
    image: np.ndarray  # (4h, 4w, 3) RGB
    top_left_px: complex

    @classmethod
    def from_window(cls, logits: np.ndarray, image: np.ndarray, valid: np.ndarray, top_left_px: complex) -> "LogitMap":
        """Mask `logits` with `valid`, which has one value for each pixel."""
        valid = valid[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
        return cls(np.where(valid, logits, logits.min()), valid, image, top_left_px)


class MapTokenCache(MapFeatureCache):
    """A cache whose tiles hold the output of every SFEM block, for `compute_logits`, in place of descriptors."""

    max_tile_count = HEATMAP_INPUT.max_tile_count

    def compute_logits(
        self, view: ImageTokens, local_frame: LocalFrame, level: int, center_px: complex, radius_px: float
    ) -> LogitMap:
        """Run LCAM, neck and head on the map within `radius_px` of `center_px` along each axis, plus a margin.

        A larger area than the paper's window is covered by overlapping windows.
        """
        rows, columns = (_compute_pixel_range(center, radius_px) for center in (center_px.imag, center_px.real))
        image = np.zeros((len(rows), len(columns), 4), np.uint8)
        logits = np.zeros((len(rows) // STRIDE, len(columns) // STRIDE), np.float32)
        for window_rows, window_columns in product(_split_pixel_range(rows), _split_pixel_range(columns)):
            tokens, window = self._assemble_window(view, local_frame, level, window_rows, window_columns)
            top, left = window_rows.start - rows.start, window_columns.start - columns.start
            if window[..., 3].any():
                paste_array(image, window, top, left)
                row, column = (HEATMAP_INPUT.window_margin_px // STRIDE * (start > 0) for start in (top, left))
                window_logits = self.encoder.attend_tokens(view, tokens)[row:, column:]
                paste_array(logits, window_logits, top // STRIDE + row, left // STRIDE + column)
        return LogitMap.from_window(
            logits, image[..., :3].copy(), image[..., 3] > 0, complex(columns.start, rows.start)
        )

    def _assemble_window(
        self, view: ImageTokens, local_frame: LocalFrame, level: int, rows: range, columns: range
    ) -> tuple[ImageTokens, np.ndarray]:
        """Return the tokens of a range of pixels, with the widths of `view`, and its image with validity as alpha."""
        strides = [STRIDE << stage for stage in range(len(view))]
        tokens = [
            np.zeros((len(rows) // stride, len(columns) // stride, *stage.shape[2:]), stage.dtype)
            for stride, stage in zip(strides, view, strict=True)
        ]
        image = np.zeros((len(rows), len(columns), 4), np.uint8)
        token_ranges = (range(pixels.start // STRIDE, pixels.stop // STRIDE) for pixels in (rows, columns))
        for row, column, tile in self._get_tiles(local_frame, level, *token_ranges):
            top, left = row * _TILE_PX - rows.start, column * _TILE_PX - columns.start
            paste_array(image, tile[1], top, left)
            for target, source, stride in zip(tokens, tile[0], strides, strict=True):
                paste_array(target, source, top // stride, left // stride)
        return tokens, image

    def _encode_tile(self, local_frame: LocalFrame, level: int, row: int, column: int) -> tuple[Any, np.ndarray] | None:
        if (window := read_tile_window(self.imagery, local_frame, level, row, column)) is None:
            return None

        def remove_context(array: np.ndarray) -> np.ndarray:
            margin = MAP_CACHE.context_px * len(array) // len(window.valid)
            return array[margin:-margin, margin:-margin].copy()

        tokens = self.encoder.extract_tokens(*window)
        return [remove_context(stage) for stage in tokens], remove_context(np.dstack(window))


class PointViews:
    """Crops of a view, centered on its center and on four points around it, which are encoded on demand.

    Each crop is encoded separately, because SFEM's tokens depend on their distance from the center of their image.

    Attributes:
        offsets_px: Of each point from the view's center. The first is 0.
    """

    def __init__(self, encoder: Encoder, footprint: Footprint, height_m: float, resolution_m: float) -> None:
        self._encoder = encoder
        self._offset_px = round(HEATMAP_INPUT.point_offset_footprints * footprint.size * height_m / resolution_m)
        self.offsets_px = self._offset_px * np.array([0, 1, 1j, -1, -1j])
        self._image = footprint.rectify_image(height_m, resolution_m, VIEW_PX + 2 * self._offset_px)
        self._tokens: dict[int, ImageTokens] = {}

    def get_tokens(self, point_index: int) -> ImageTokens:
        if point_index not in self._tokens:
            corner = self.offsets_px[point_index] + self._offset_px * (1 + 1j)
            crop = tuple(slice(round(start), round(start) + VIEW_PX) for start in (corner.imag, corner.real))
            self._tokens[point_index] = self._encoder.extract_tokens(self._image.rgb[crop], self._image.valid[crop])
        return self._tokens[point_index]


def _compute_pixel_range(center_px: float, radius_px: float) -> range:
    """Return the shortest range of whole last-stage tokens that is centered on `center_px`, to half such a token."""
    step = IMAGE_SIZE_MULTIPLE
    count = math.ceil(2 * (radius_px + HEATMAP_INPUT.window_margin_px) / step)
    start = step * round(center_px / step - count / 2)
    return range(start, start + step * count)


def _split_pixel_range(pixels: range) -> list[range]:
    """Return windows of at most `WINDOW_PX` that overlap by at least two margins."""
    overlap_px = 2 * HEATMAP_INPUT.window_margin_px
    last_start = max(len(pixels) - WINDOW_PX, 0)
    return [pixels[start : start + WINDOW_PX] for start in (*range(0, last_start, WINDOW_PX - overlap_px), last_start)]
