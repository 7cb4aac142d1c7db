"""Undeclared black fill."""

import pytest

from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import LOCAL_FRAME, make_pattern_image, make_pixel_centers, read_window, write_raster

JPEG_OPTIONS = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}
COLUMNS, ROWS = make_pixel_centers(256, 256)
FILL_DISTANCE_PX = COLUMNS + 0.4 * ROWS - 110  # to the right of a slanted border; negative inside the fill


@pytest.fixture
def filled_map(tmp_path):
    pixels = make_pattern_image(256)
    pixels[FILL_DISTANCE_PX < 0] = 0
    pixels[30:46, 160:230] = 0  # a shadow, clipped to black
    pixels[120:220, 150:250] = (4, 9, 12)  # dark water
    return write_raster(tmp_path / "map.tif", pixels, overviews=[2], **JPEG_OPTIONS)


def test_black_fill_is_masked_without_shadows_or_water(filled_map):
    valid = read_window(filled_map, 256).valid
    assert not valid[FILL_DISTANCE_PX < 0].any()
    assert valid[FILL_DISTANCE_PX > 6].all()


def test_black_fill_mask_is_independent_of_window(filled_map):
    expected_valid = read_window(filled_map, 256).valid[100:120, 63:83]
    with Imagery(filled_map) as imagery:
        assert (imagery.read(LOCAL_FRAME, -65, 28, 1, 20, 20).valid == expected_valid).all()


def test_black_fill_is_masked_in_overview(filled_map):
    assert not read_window(filled_map, 128, 2).valid[FILL_DISTANCE_PX[1::2, 1::2] < 0].any()


def test_thin_black_strip_along_edge_is_masked(tmp_path):
    pixels = make_pattern_image()
    pixels[:5] = 0
    valid = read_window(write_raster(tmp_path / "map.tif", pixels, **JPEG_OPTIONS)).valid
    assert not valid[:5].any()
    assert valid[10:].all()
