"""Reference features: descriptors of the map, encoded in tiles at each pyramid level and cached."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from cmin_ros.common.parallel import map_concurrently
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery, MapWindow
from cmin_ros.matching.coarse_search import compute_reference_spectrum
from cmin_ros.matching.feature_map import extract_features, paste_array, pool_descriptors
from cmin_ros.matching.pyramid import get_level_resolution
from cmin_ros.model.correlation import Spectrum
from cmin_ros.model.encoder import Encoder
from cmin_ros.model.presets import IMAGE_SIZE_MULTIPLE, STRIDE

VIEW_CANVAS_PX = 160  # side of a rectified view; holds nearly all of a 16:9 frame at any heading
TILE_SIDE_TOKENS = 64  # stored indexes depend on it


@dataclass(frozen=True)
class MapCacheConfig:
    context_px: int = 32  # chosen: margin that is encoded around a tile and discarded, so that seams have no effect
    max_tile_count: int = 96  # chosen; a tile takes 0.7 MB
    patch_grid_tokens: int = 4  # chosen: patch edges snap to it, so that the next frame can reuse a patch; must be even


MAP_CACHE = MapCacheConfig()

_TileKey = tuple[LocalFrame, int, int, int]  # local frame, pyramid level, row, column
_Tile = tuple[np.ndarray, np.ndarray] | None  # descriptors and RGB image; None where the map has no data


@dataclass(frozen=True)
class ReferencePatch:
    """A north-up rectangle of descriptors that views are matched against."""

    descriptors: np.ndarray  # (h, w, channels), zero where there is no imagery
    image: np.ndarray  # RGB
    resolution_m: float
    top_left: EastNorth

    @classmethod
    def from_center(
        cls, descriptors: np.ndarray, image: np.ndarray, resolution_m: float, center: EastNorth
    ) -> "ReferencePatch":
        top_left = center + EastNorth(-image.shape[1], image.shape[0]) * resolution_m / 2
        return cls(descriptors, image, resolution_m, top_left)

    @cached_property
    def spectrum(self) -> Spectrum:
        return compute_reference_spectrum(pool_descriptors(self.descriptors), VIEW_CANVAS_PX // STRIDE)

    def to_east_north(self, token_point: complex) -> EastNorth:
        """Convert x + 1j * y, in tokens from the top left corner, to the local frame."""
        return self.top_left + token_point.conjugate() * STRIDE * self.resolution_m

    def to_tokens(self, position: EastNorth) -> complex:
        return (position - self.top_left).conjugate() / (STRIDE * self.resolution_m)


class MapFeatureCache:
    """Assemble reference patches from an LRU cache of encoded tiles, which a worker thread prefetches."""

    max_tile_count = MAP_CACHE.max_tile_count

    def __init__(self, imagery: Imagery, encoder: Encoder) -> None:
        self.imagery, self.encoder = imagery, encoder
        self._tiles: OrderedDict[_TileKey, _Tile] = OrderedDict()
        self._lock = threading.Lock()
        self._pending: dict[_TileKey, Future[_Tile]] = {}
        self._executor = ThreadPoolExecutor(1, "cmin-prefetch")
        self._last_patch: tuple[object, ReferencePatch] | None = None

    def get_patch(self, local_frame: LocalFrame, level: int, center: EastNorth, radius_m: float) -> ReferencePatch:
        """Return a patch that extends at least `radius_m` from `center` along each axis."""
        bounds = local_frame, level, *_compute_token_ranges(level, center, radius_m)
        if self._last_patch is None or self._last_patch[0] != bounds:
            self._last_patch = bounds, self._assemble_patch(*bounds)
        return self._last_patch[1]

    def encode_window(
        self, local_frame: LocalFrame, resolution_m: float, center: EastNorth, side_px: int
    ) -> ReferencePatch:
        """Encode a square of the map at any resolution, without the cache."""
        window = self.imagery.read_square(local_frame, center, side_px * resolution_m, side_px)
        descriptors = extract_features(self.encoder, *window).descriptors
        return ReferencePatch.from_center(descriptors, window.rgb, resolution_m, center)

    def prefetch_patches(
        self, local_frame: LocalFrame, patches: Iterable[tuple[int, EastNorth]], radius_m: float
    ) -> None:
        """Queue the tiles of `patches`, each a level and a center, and cancel queued tiles that have not started."""
        self._pending = {key: future for key, future in self._pending.items() if not (future.cancel() or future.done())}
        for level, center in patches:
            for key in _list_tile_keys(local_frame, level, *_compute_token_ranges(level, center, radius_m)):
                if key not in self._tiles and key not in self._pending:
                    self._pending[key] = self._executor.submit(self._encode_and_cache, key)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._tiles.clear()

    def _assemble_patch(self, local_frame: LocalFrame, level: int, rows: range, columns: range) -> ReferencePatch:
        descriptors = np.zeros((len(rows), len(columns), self.encoder.channels), np.float32)
        image = np.zeros((len(rows) * STRIDE, len(columns) * STRIDE, 3), np.uint8)
        for row, column, tile in self._get_tiles(local_frame, level, rows, columns):
            top, left = row * TILE_SIDE_TOKENS - rows.start, column * TILE_SIDE_TOKENS - columns.start
            paste_array(descriptors, tile[0], top, left)
            paste_array(image, tile[1], top * STRIDE, left * STRIDE)
        resolution_m = get_level_resolution(level)
        top_left = EastNorth(columns.start, -rows.start) * STRIDE * resolution_m
        return ReferencePatch(descriptors, image, resolution_m, top_left)

    def _get_tiles(
        self, local_frame: LocalFrame, level: int, rows: range, columns: range
    ) -> list[tuple[int, int, tuple[np.ndarray, np.ndarray]]]:
        """Return the row, the column and the content of each tile with data in a range of tokens."""
        keys = _list_tile_keys(local_frame, level, rows, columns)
        tiles = {key: self._get_tile(key) for key in keys if key in self._tiles}
        missing_keys = [key for key in keys if key not in tiles]
        tiles.update(zip(missing_keys, map_concurrently(self._get_tile, missing_keys), strict=True))
        return [(*key[2:], tile) for key, tile in tiles.items() if tile is not None]

    def _get_tile(self, key: _TileKey) -> _Tile:
        if (future := self._pending.pop(key, None)) and not future.cancel():
            future.result()
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
                return self._tiles[key]
        return self._encode_and_cache(key)

    def _encode_tile(self, local_frame: LocalFrame, level: int, row: int, column: int) -> _Tile:
        return encode_tile(self.imagery, self.encoder, local_frame, level, row, column)

    def _encode_and_cache(self, key: _TileKey) -> _Tile:
        tile = self._encode_tile(*key)
        with self._lock:
            self._tiles[key] = tile
            if len(self._tiles) > self.max_tile_count:
                self._tiles.popitem(last=False)
        return tile


class UncachedMapFeatures(MapFeatureCache):
    """Encode each patch directly. For a position that is searched once, this costs a quarter as much as its tiles."""

    def get_patch(self, local_frame: LocalFrame, level: int, center: EastNorth, radius_m: float) -> ReferencePatch:
        resolution_m = get_level_resolution(level)
        side_px = IMAGE_SIZE_MULTIPLE * math.ceil(2 * radius_m / resolution_m / IMAGE_SIZE_MULTIPLE)
        return self.encode_window(local_frame, resolution_m, center, side_px)


def encode_tile(
    imagery: Imagery, encoder: Encoder, local_frame: LocalFrame, level: int, row: int, column: int
) -> _Tile:
    """Return the descriptors and the image of one tile, or None if the map has no data there."""
    if (window := read_tile_window(imagery, local_frame, level, row, column)) is None:
        return None
    margin_px = MAP_CACHE.context_px
    pixels, tokens = slice(margin_px, -margin_px), slice(margin_px // STRIDE, -margin_px // STRIDE)
    descriptors = extract_features(encoder, *window).descriptors
    return descriptors[tokens, tokens].copy(), window.rgb[pixels, pixels].copy()


def read_tile_window(imagery: Imagery, local_frame: LocalFrame, level: int, row: int, column: int) -> MapWindow | None:
    """Return the pixels of one tile with its context margin, or None if the tile itself has no data."""
    resolution_m, tile_px, margin_px = get_level_resolution(level), TILE_SIDE_TOKENS * STRIDE, MAP_CACHE.context_px
    west_m, north_m = (column * tile_px - margin_px) * resolution_m, (margin_px - row * tile_px) * resolution_m
    window = imagery.read(local_frame, west_m, north_m, resolution_m, tile_px + 2 * margin_px, tile_px + 2 * margin_px)
    return window if window.valid[margin_px:-margin_px, margin_px:-margin_px].any() else None


def _compute_token_ranges(level: int, center: EastNorth, radius_m: float) -> tuple[range, range]:
    """Return the token rows and columns of a patch, snapped outward to the patch grid."""
    grid = MAP_CACHE.patch_grid_tokens
    step_m = grid * STRIDE * get_level_resolution(level)
    rows, columns = (
        range(grid * math.floor((center_m - radius_m) / step_m), grid * math.ceil((center_m + radius_m) / step_m))
        for center_m in (-center.north, center.east)
    )
    return rows, columns


def _list_tile_keys(local_frame: LocalFrame, level: int, rows: range, columns: range) -> list[_TileKey]:
    ranges = (range(tokens[0] // TILE_SIDE_TOKENS, tokens[-1] // TILE_SIDE_TOKENS + 1) for tokens in (rows, columns))
    return [(local_frame, level, row, column) for row, column in product(*ranges)]
