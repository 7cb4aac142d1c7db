"""Conversion of mission areas to Web Mercator tiles."""

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.preparation.area import Box, Corridor, compute_tile_size_m, to_degrees, to_tile_coordinates
from helpers.synthetic_maps import LOCAL_FRAME


def test_tile_coordinates_follow_xyz_convention():
    assert to_tile_coordinates(np.array([51.5, -0.1275]), 12).astype(int).tolist() == [2046, 1362]  # London
    assert to_degrees(np.array([0, 0]), 5) == pytest.approx([85.0511, -180], abs=1e-4)


@pytest.mark.parametrize("local_frame", [LOCAL_FRAME, LocalFrame(0, 0), LocalFrame(78, 15), LocalFrame(-16.8, 179.99)])
def test_corridor_tiles_cover_margin_tightly(local_frame):
    tiles = Corridor(local_frame.to_degrees([[0, 0], [3000, 4000]]), 200).list_tiles(18)

    rng = np.random.default_rng(0)
    border_points = rng.uniform(0, 1, (3000, 1)) * [3000, 4000] + rng.choice([-200, 200], (3000, 1)) * [0.8, -0.6]
    border_tiles = to_tile_coordinates(local_frame.to_degrees(border_points), 18).astype(int)
    assert {(x % 2**18, y) for x, y in tiles.tolist()} >= set(map(tuple, border_tiles.tolist()))
    tile_size_m = compute_tile_size_m(local_frame.lat, 18)
    assert len(tiles) * tile_size_m**2 < (5400 + 2 * tile_size_m) * (400 + 2 * tile_size_m)
    assert np.ptp(tiles[:, 0]) < 4000 / tile_size_m + 4


@pytest.mark.parametrize(
    ("area", "expected_message"),
    [
        (Box(-80, -90, 80, 90), "100,000 tiles"),
        (Corridor(np.array([[47.0, 8.0]]), 1e5), "100,000 tiles"),
        (Corridor(np.array([[47.0, 8.0], [-47.0, 8.0]]), 10), "km long"),
        (Box(80, 0, 86, 1), "85°"),
    ],
)
def test_list_tiles_rejects_area_beyond_limits(area, expected_message):
    with pytest.raises(InputError, match=expected_message):
        area.list_tiles(20)
