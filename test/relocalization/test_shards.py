"""Division of maps into shards."""

import numpy as np

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.source import SourceInfo
from cmin_ros.relocalization.shards import plan_shards


def make_source(west_m):
    """Return the metadata of a map that is 1 km square, at 1 m per pixel."""
    corners = np.array([[0, 0], [1000, 0], [1000, 1000], [0, 1000]]) + np.array([west_m, 0])
    outline = LocalFrame(47, 8).to_degrees(corners)
    return SourceInfo(None, tuple(outline.mean(axis=0)), 1.0, outline)


def test_plan_shards_joins_adjacent_maps_and_separates_overlapping_or_distant_ones():
    specs = plan_shards([make_source(west_m) for west_m in (0, 1000, 100, 90_000)])
    assert {spec.parts for spec in specs} == {(0, 1), (2,), (3,)}


def test_plan_shards_omits_levels_finer_than_map_or_too_coarse_for_its_extent():
    assert {spec.resolution_m for spec in plan_shards([make_source(0)])} == {1, 2, 4, 8}
