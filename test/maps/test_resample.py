"""Reprojection and downsampling of maps that contain a known pattern."""

import math

import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import Transformer

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import (
    LOCAL_FRAME,
    assert_window_aligned,
    evaluate_pattern,
    make_pattern_image,
    make_pixel_centers,
    read_window,
    render_pattern,
    write_raster,
)

# CRS, local frame at the map's center, pixel width and height in CRS units, and rotation in degrees.
GRIDS = {
    "utm": ("EPSG:32632", LOCAL_FRAME, 0.5, 0.5, 0),
    "adjacent utm zone": ("EPSG:32633", LOCAL_FRAME, 0.5, 0.5, 0),
    "rotated": ("EPSG:32632", LOCAL_FRAME, 0.5, 0.5, 33),
    "south up": ("EPSG:32632", LOCAL_FRAME, 0.5, -0.5, 0),
    "another datum": ("EPSG:2056", LOCAL_FRAME, 0.5, 0.5, 0),
    "web mercator": ("EPSG:3857", LOCAL_FRAME, 0.75, 0.75, 0),
    "degrees": ("EPSG:4326", LOCAL_FRAME, 6e-6, 6e-6, 0),
    "feet": ("EPSG:2263", LocalFrame(40.7, -73.9), 1.6, 1.6, 0),
    "degrees at 80 north": ("EPSG:4326", LocalFrame(80, 15), 2e-5, 5e-6, 0),
    "polar": ("EPSG:3413", LocalFrame(80, 15), 0.5, 0.5, 0),
    "degrees across 180": ("EPSG:4326", LocalFrame(-16.8, 179.9999), 5e-6, 5e-6, 0),
    "mercator across 180": ("EPSG:3857", LocalFrame(-16.8, -179.9999), 0.5, 0.5, 0),
    "utm across 180": ("EPSG:32760", LocalFrame(-16.8, -179.9999), 0.5, 0.5, 0),
}


@pytest.mark.parametrize(("crs", "local_frame", "dx", "dy", "rotation_deg"), GRIDS.values(), ids=GRIDS)
def test_map_is_georeferenced_in_any_crs(tmp_path, crs, local_frame, dx, dy, rotation_deg):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(local_frame.lon, local_frame.lat)
    cos, sin = math.cos(math.radians(rotation_deg)), math.sin(math.radians(rotation_deg))
    a, b, d, e = cos * dx, sin * dy, sin * dx, -cos * dy
    transform = Affine(a, b, x - a * 150.5 - b * 141.5, d, e, y - d * 150.5 - e * 141.5)
    pixels = render_pattern(crs, transform, 301, 283, local_frame)
    with Imagery(write_raster(tmp_path / "map.tif", pixels, crs, transform, overviews=(2, 4))) as imagery:
        for resolution_m in (0.3, 0.8, 2.3):
            assert_window_aligned(imagery, resolution_m, local_frame)
        assert 0.4 < imagery.resolution_m < 0.6
        assert np.abs(local_frame.to_meters(*imagery.parts[0].centre)).max() < 0.01
        assert 50 < np.linalg.norm(local_frame.to_meters(*imagery.parts[0].outline.T), axis=1).min() < 90
        for east in (-50, 50):
            assert imagery.covers(*local_frame.to_degrees([east, 0]))
            assert not imagery.covers(*local_frame.to_degrees([3 * east, 0]))
        assert not imagery.covers(-local_frame.lat, local_frame.lon - 180)
        assert not imagery.covers(math.nan, 0)


def test_wide_window_follows_nonlinear_projection(tmp_path):
    local_frame = LocalFrame(80, 15)
    column, row = make_pixel_centers(400, 400)
    east, north = np.moveaxis(local_frame.to_meters(80.4 - 0.002 * row, 13 + 0.01 * column) / 400, 2, 0)
    pixels = evaluate_pattern(east, north).round().astype(np.uint8)
    path = write_raster(tmp_path / "map.tif", pixels, 4326, Affine(0.01, 0, 13, 0, -0.002, 80.4))
    assert np.abs(read_window(path, 128, 400, local_frame).rgb - make_pattern_image().astype(int)).max() <= 2


def test_global_map_wraps_at_antimeridian(tmp_path):
    pixels = np.full((180, 360), 60, np.uint8)
    pixels[:, :180] = 200
    path = write_raster(tmp_path / "map.tif", pixels, 4326, Affine(1, 0, -180, 0, -1, 90))
    rgb, valid = read_window(path, 64, 5000, LocalFrame(10, 180))
    assert valid.all()
    assert (rgb[:, :16] == 60).all()
    assert (rgb[:, -16:] == 200).all()
    assert (read_window(path, 16, 1).rgb == 60).all()


def test_outside_of_map_is_invalid_and_does_not_darken_edge(tmp_path):
    with Imagery(write_raster(tmp_path / "map.tif", np.full((64, 64, 3), 200, np.uint8))) as imagery:
        rgb, valid = imagery.read(LOCAL_FRAME, -42.2, 42.2, 1, 84, 84)
        antipodal_window = imagery.read(LocalFrame(-47.3, -171.5), 0, 0, 1, 16, 16)
    assert valid.sum() == 64 * 64
    assert valid[10:74, 10:74].all()
    assert np.abs(rgb[valid].astype(int) - 200).max() <= 1
    assert not rgb[~valid].any()
    assert not antipodal_window.valid.any()


@pytest.mark.parametrize("resolution_m", [1.7, 2.5, 3.3, 7.1])
def test_downsampling_does_not_alias(tmp_path, resolution_m):
    stripes = np.tile(np.array([40, 220], np.uint8), (256, 128))
    rgb = read_window(write_raster(tmp_path / "map.tif", stripes), 30, resolution_m).rgb
    assert abs(rgb.mean() - 130) < 3
    assert rgb.std() < 0.25 * stripes.std()


def test_coarse_window_uses_overview(tmp_path):
    path = write_raster(tmp_path / "map.tif", np.full((256, 256), 50, np.uint8), overviews=[4])
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full((1, 256, 256), 200, np.uint8))  # the overview retains the old value
    assert (read_window(path, 16, 1).rgb == 200).all()
    assert (read_window(path, 16, 5).rgb == 50).all()
