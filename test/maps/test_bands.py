"""Band selection, bit depths and declared no-data."""

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import LOCAL_FRAME, make_pattern_image, read_window, write_raster


@pytest.fixture
def nodata_mask():
    mask = np.zeros((128, 128), bool)
    mask[40:50, 60:75] = True
    return mask


@pytest.mark.parametrize("declaration", ["nodata", "alpha", "mask", "nan"])
def test_declared_nodata_is_invalid(tmp_path, nodata_mask, declaration):
    path, pixels = tmp_path / "map.tif", make_pattern_image()
    if declaration == "nodata":
        pixels[nodata_mask] = 255
        pixels[5, 5, 0] = 255  # valid, because only one band has the no-data value
        write_raster(path, pixels, nodata=255)
    elif declaration == "alpha":
        write_raster(path, np.dstack([pixels, ~nodata_mask * np.uint8(255)]), photometric="rgb", alpha="yes")
    elif declaration == "nan":
        write_raster(path, np.where(nodata_mask[..., None], np.nan, pixels).astype(np.float32))
    else:
        with rasterio.open(write_raster(path, pixels), "r+") as dataset:
            dataset.write_mask(~nodata_mask)
    assert (read_window(path).valid == ~nodata_mask).all()


def test_palette_gives_colors_and_nodata(tmp_path, nodata_mask):
    path = write_raster(tmp_path / "map.tif", nodata_mask.astype(np.uint8), nodata=1, photometric="palette")
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (10, 120, 230), 1: (255, 255, 255)})
    rgb, valid = read_window(path)
    assert (valid == ~nodata_mask).all()
    assert (rgb[valid] == (10, 120, 230)).all()


@pytest.mark.parametrize(("dtype", "gain", "offset"), [("uint16", 9, 300), ("int16", 20, -900), ("float32", 0.002, 0)])
def test_high_bit_depth_uses_one_stretch_for_all_windows(tmp_path, dtype, gain, offset):
    pixels = (make_pattern_image().astype(float) * gain + offset).astype(dtype)
    with Imagery(write_raster(tmp_path / "map.tif", pixels)) as imagery:
        corner_rgb = imagery.read(LOCAL_FRAME, -64, 64, 1, 6, 6).rgb
        full_rgb = imagery.read(LOCAL_FRAME, -64, 64, 1, 128, 128).rgb
    assert (corner_rgb == full_rgb[:6, :6]).all()
    assert np.abs(full_rgb - (make_pattern_image() - 28.0) * 255 / 200).max() < 7


def test_single_band_reads_as_gray(tmp_path):
    gray = make_pattern_image()[..., :1]
    assert (read_window(write_raster(tmp_path / "gray.tif", gray)).rgb == gray).all()


def test_color_interpretation_selects_rgb_bands(tmp_path):
    rgb = make_pattern_image()
    path = write_raster(tmp_path / "bgrn.tif", np.dstack([rgb[..., ::-1], rgb[..., 0] * 0]), photometric="minisblack")
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined]
    assert (read_window(path).rgb == rgb).all()
