"""Raster file formats, and raster files that are invalid or change while open."""

import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

from cmin_ros.errors import InputError
from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import (
    LOCAL_FRAME,
    assert_window_aligned,
    generate_tiles,
    get_error_message,
    make_pattern_image,
    read_window,
    write_raster,
)


def test_mbtiles_with_unaligned_bounds_is_georeferenced(tmp_path):
    path = tmp_path / "map.mbtiles"
    metadata = {"name": "test", "format": "png", "bounds": "8.49931,47.29953,8.50072,47.30044"}
    rows = [(zoom, x, 2**zoom - 1 - y, data) for zoom, x, y, data in generate_tiles(LOCAL_FRAME, (16, 17, 18), 256)]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table metadata (name text, value text)")
        database.execute("create table tiles (zoom_level int, tile_column int, tile_row int, tile_data blob)")
        database.executemany("insert into metadata values (?, ?)", metadata.items())
        database.executemany("insert into tiles values (?, ?, ?, ?)", rows)
    with Imagery(path) as imagery:
        for resolution_m in (0.4, 1.0, 2.5):
            assert_window_aligned(imagery, resolution_m)


@pytest.mark.parametrize("driver", ["COG", "VRT", "GPKG", "JP2OpenJPEG"])
def test_raster_format_is_georeferenced(tmp_path, driver):
    source_path = write_raster(tmp_path / "source.tif", make_pattern_image(), overviews=[2])
    rasterio.shutil.copy(source_path, tmp_path / f"map.{driver}", driver=driver)
    with Imagery(tmp_path / f"map.{driver}") as imagery:
        for resolution_m in (0.7, 2.3):
            assert_window_aligned(imagery, resolution_m)
        assert imagery.uses(source_path) == (driver == "VRT")


def test_huge_raster_is_read_by_window(tmp_path):
    path, side_px, pixels = tmp_path / "map.tif", 200_000, make_pattern_image()
    grid = {"crs": LOCAL_FRAME.crs, "transform": Affine(1, 0, -64, 0, -1, 64)}
    layout = {"tiled": True, "sparse_ok": True, "blockxsize": 512, "blockysize": 512}
    with rasterio.open(path, "w", "GTiff", side_px, side_px, 3, dtype="uint8", **grid, **layout) as dataset:
        dataset.write(np.moveaxis(pixels, 2, 0), window=((0, 128), (0, 128)))
    assert (read_window(path, 100).rgb == pixels[14:114, 14:114]).all()


@pytest.mark.parametrize(
    ("data", "expected_message"), [(b"hello", "not a GeoTIFF"), (b"II*\0\xff\xff\xff", "Cannot read the map")]
)
def test_invalid_header_is_rejected(tmp_path, data, expected_message):
    (tmp_path / "map.tif").write_bytes(data)
    assert expected_message in get_error_message(tmp_path / "map.tif")


@pytest.mark.parametrize("name", ["image.png", "image.tif"])
def test_image_without_geotransform_is_rejected(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), make_pattern_image())
    assert "not georeferenced" in get_error_message(tmp_path / name)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [(None, None), ('LOCAL_CS["site",UNIT["metre",1]]', None), (4326, Affine(1, 0, 5e5, 0, -1, 5e6))],
    ids=["no crs", "engineering crs", "meters as degrees"],
)
def test_raster_with_unusable_crs_is_rejected(tmp_path, crs, transform):
    path = write_raster(tmp_path / "map.tif", make_pattern_image(), crs, transform)
    assert "not georeferenced" in get_error_message(path)


@pytest.mark.parametrize("options", [{}, {"compress": "jpeg"}, {"compress": "deflate"}])
def test_truncated_raster_fails_read_until_repaired(tmp_path, options):
    path = write_raster(tmp_path / "map.tif", make_pattern_image(512), tiled=True, **options)
    data = path.read_bytes()
    with Imagery(path) as imagery:
        path.write_bytes(data[: len(data) * 2 // 3])
        with pytest.raises(InputError, match=r"Cannot read the map .*map\.tif"):
            imagery.read(LOCAL_FRAME, -256, 256, 1, 512, 512)
        path.write_bytes(data)
        assert_window_aligned(imagery, 1.0)


def test_raster_replaced_with_different_extent_fails_read(tmp_path):
    with Imagery(write_raster(tmp_path / "map.tif", make_pattern_image(128))) as imagery:
        assert_window_aligned(imagery, 1.0)
        imagery.close()  # equivalent to eviction from the dataset pool
        write_raster(tmp_path / "map.tif", make_pattern_image(256))
        with pytest.raises(InputError, match="was replaced"):
            imagery.read(LOCAL_FRAME, -32, 32, 1, 64, 64)


def test_deleted_vrt_source_fails_read(tmp_path):
    source_path = write_raster(tmp_path / "source.tif", make_pattern_image())
    rasterio.shutil.copy(source_path, tmp_path / "map.vrt", driver="VRT")
    with Imagery(tmp_path / "map.vrt") as imagery:
        source_path.unlink()
        with pytest.raises(InputError, match="Cannot read the map"):
            imagery.read(LOCAL_FRAME, -32, 32, 1, 64, 64)
