"""Division of maps into shards: by site, then into mosaics of maps that do not overlap, then by pyramid level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from pydantic import BaseModel, ConfigDict

from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.maps.source import SourceInfo
from cmin_ros.matching.map_features import TILE_SIDE_TOKENS
from cmin_ros.matching.pyramid import get_level_resolution
from cmin_ros.model.presets import STRIDE

Mosaic = tuple[int, ...]  # indices into Imagery.parts


@dataclass(frozen=True)
class ShardingConfig:
    """All values are chosen."""

    # 0.5 to 32 m per pixel, for heights up to 6,000 m; one level per octave suffices, as views are rectified to them
    levels: tuple[int, ...] = (-3, 0, 3, 6, 9, 12, 15)
    min_map_side_px: int = 90  # a level at which the map is smaller than any view of it is omitted
    min_resolution_ratio: float = 0.7  # of a level's pixel size to the map's
    site_radius_m: float = 15_000
    max_overlap_fraction: float = 0.25  # of the smaller map; adjacent maps overlap less, and other years more


SHARDING = ShardingConfig()


class ShardSpec(BaseModel):
    """One mosaic of one site at one pyramid level. The field names are keys of the index file."""

    model_config = ConfigDict(frozen=True)

    parts: Mosaic
    lat: float  # origin of the local frame
    lon: float
    level: int
    tiles: tuple[tuple[int, int], ...]  # row, column

    @property
    def local_frame(self) -> LocalFrame:
        return LocalFrame(self.lat, self.lon)

    @property
    def resolution_m(self) -> float:
        return get_level_resolution(self.level)


def plan_shards(sources: Sequence[SourceInfo]) -> list[ShardSpec]:
    """Return the shards that cover the bounding boxes of `sources`. Some of their tiles may contain no data."""
    specs = []
    for site, source_indices in _group_by_site(sources).items():
        bounds = {index: _compute_bounds(site, sources[index]) for index in source_indices}
        for mosaic in _group_into_mosaics(bounds):
            resolution_m = min(sources[index].resolution_m for index in mosaic)
            side_m = np.ptp(np.concatenate([bounds[index] for index in mosaic]), axis=0).max()
            for level in _select_levels(resolution_m, side_m):
                tiles = {tile for index in mosaic for tile in _list_tiles(bounds[index], level)}
                specs.append(ShardSpec(parts=mosaic, lat=site.lat, lon=site.lon, level=level, tiles=sorted(tiles)))
    return specs


def compute_extent_km2(sources: Sequence[SourceInfo]) -> float:
    """Return the total area of the bounding boxes of `sources`."""
    all_bounds = (_compute_bounds(LocalFrame(*source.centre), source) for source in sources)
    return sum(float(np.prod(bounds[1] - bounds[0])) for bounds in all_bounds) / 1e6


def _select_levels(resolution_m: float, side_m: float) -> list[int]:
    """Return at least one level for a mosaic with pixels of `resolution_m` and a longer side of `side_m`."""
    min_resolution_m, max_resolution_m = SHARDING.min_resolution_ratio * resolution_m, side_m / SHARDING.min_map_side_px
    levels = [level for level in SHARDING.levels if get_level_resolution(level) >= min_resolution_m]
    finest, *coarser = levels or SHARDING.levels[-1:]
    return [finest, *(level for level in coarser if get_level_resolution(level) <= max_resolution_m)]


def _group_by_site(sources: Sequence[SourceInfo]) -> dict[LocalFrame, list[int]]:
    sites: dict[LocalFrame, list[int]] = {}
    for index, source in enumerate(sources):
        nearby_sites = (
            site
            for site in sites
            if math.hypot(*compute_offset_m(site.lat, site.lon, *source.centre)) < SHARDING.site_radius_m
        )
        sites.setdefault(next(nearby_sites, LocalFrame.from_rounded_origin(*source.centre)), []).append(index)
    return sites


def _compute_bounds(local_frame: LocalFrame, source: SourceInfo) -> np.ndarray:
    """Return [[west, south], [east, north]] in meters."""
    outline = local_frame.to_meters(*source.outline.T)
    return np.array([outline.min(axis=0), outline.max(axis=0)])


def _group_into_mosaics(bounds_by_index: dict[int, np.ndarray]) -> list[Mosaic]:
    """Assign each map to the first mosaic in which it covers no other map, so that every year of a site is searched."""
    mosaics: list[dict[int, np.ndarray]] = []
    for index, bounds in bounds_by_index.items():
        disjoint = (mosaic for mosaic in mosaics if not _overlaps_any(bounds, np.array(list(mosaic.values()))))
        if (mosaic := next(disjoint, None)) is None:
            mosaics.append(mosaic := {})
        mosaic[index] = bounds
    return [tuple(mosaic) for mosaic in mosaics]


def _overlaps_any(bounds: np.ndarray, others: np.ndarray) -> bool:
    overlap_m2 = (np.minimum(bounds[1], others[:, 1]) - np.maximum(bounds[0], others[:, 0])).clip(0).prod(axis=1)
    smaller_m2 = np.minimum(np.prod(bounds[1] - bounds[0]), (others[:, 1] - others[:, 0]).prod(axis=1))
    return bool((overlap_m2 > SHARDING.max_overlap_fraction * smaller_m2).any())


def _list_tiles(bounds: np.ndarray, level: int) -> list[tuple[int, int]]:
    (west, south), (east, north) = bounds / (TILE_SIDE_TOKENS * STRIDE * get_level_resolution(level))
    return list(product(range(math.floor(-north), math.ceil(-south)), range(math.floor(west), math.ceil(east))))
