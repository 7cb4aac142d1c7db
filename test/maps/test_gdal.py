"""GDAL makes no connection, limits its open files and retains no process-wide setting."""

import os
import socket
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.env import get_gdal_config, set_gdal_config

from cmin_ros.errors import InputError
from cmin_ros.maps.gdal import MAX_OPEN_FILES, use_offline_gdal
from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import (
    LOCAL_FRAME,
    evaluate_pattern,
    get_error_message,
    make_pattern_image,
    read_window,
    write_raster,
)


def write_vrt(path, source):
    path.write_text(
        '<VRTDataset rasterXSize="128" rasterYSize="128"><SRS>EPSG:4326</SRS>'
        "<GeoTransform>8.499, 2e-5, 0, 47.301, 0, -2e-5</GeoTransform>"
        '<VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>'
    )
    return path


def count_open_files(directory):
    return sum(str(directory) in os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())


@pytest.fixture
def remote_url(monkeypatch):
    """The URL of a listening loopback socket. The test fails at teardown if anything connected to it."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/map.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture
def service_description(tmp_path, remote_url):
    path = tmp_path / "service.xml"
    path.write_text(f"<GDAL_WMTS><GetCapabilitiesUrl>{remote_url}</GetCapabilitiesUrl></GDAL_WMTS>")
    return path


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
def test_remote_map_is_rejected(remote_url, prefix):
    assert "network" in get_error_message(prefix + remote_url)


def test_remote_map_error_omits_key(remote_url):
    assert "secret" not in get_error_message(f"{remote_url}?key=secret")


def test_vrt_with_remote_source_is_rejected(tmp_path, remote_url):
    assert "network" in get_error_message(write_vrt(tmp_path / "inner.vrt", f"/vsicurl/{remote_url}"))
    assert "network" in get_error_message(write_vrt(tmp_path / "outer.vrt", "inner.vrt"))
    assert "not a local file" in get_error_message(write_vrt(tmp_path / "wms.vrt", f"WMS:{remote_url}"))


def test_web_service_description_is_rejected(tmp_path, service_description):
    assert "not a GeoTIFF" in get_error_message(service_description)
    assert "not a GeoTIFF" in get_error_message(write_vrt(tmp_path / "service.vrt", service_description.name))


def test_sidecar_with_remote_source_is_rejected(tmp_path, remote_url):
    write_vrt(tmp_path / "map.tif.ovr", remote_url)
    assert "network" in get_error_message(write_raster(tmp_path / "map.tif", make_pattern_image()))


def test_use_offline_gdal_blocks_unchecked_remote_sources(tmp_path, remote_url, service_description):
    for path in (remote_url, service_description):
        with pytest.raises(InputError), use_offline_gdal(tmp_path):
            rasterio.open(path)


def test_recursive_vrt_is_rejected(tmp_path):
    assert "Cannot read the map" in get_error_message(write_vrt(tmp_path / "map.vrt", "map.vrt"))


def test_imagery_leaves_gdal_configuration_unchanged(tmp_path, monkeypatch, request):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    original_cache_bytes, original_proxy = get_gdal_config("GDAL_CACHEMAX"), get_gdal_config("GDAL_HTTP_PROXY")
    request.addfinalizer(lambda: set_gdal_config("GDAL_CACHEMAX", original_cache_bytes))
    set_gdal_config("GDAL_CACHEMAX", 77 << 20)
    read_window(write_raster(tmp_path / "map.tif", make_pattern_image()))
    assert get_gdal_config("GDAL_CACHEMAX") == 77 << 20
    assert get_gdal_config("GDAL_HTTP_PROXY") == original_proxy


@pytest.mark.filterwarnings("ignore:The given matrix")  # one map has its corner at the origin
def test_large_mosaic_is_seamless_with_limited_open_files(tmp_path):
    pixels = make_pattern_image()
    for row in range(0, 128, 16):
        for column in range(0, 128, 16):
            path, transform = tmp_path / f"{row}_{column}.tif", Affine(1, 0, column - 64, 0, -1, 64 - row)
            write_raster(path, pixels[row : row + 16, column : column + 16], transform=transform)

    with Imagery(tmp_path) as imagery:
        assert len(imagery.parts) == 64
        rgb, valid = imagery.read(LOCAL_FRAME, -63.5, 63.5, 1, 127, 127)
        assert 0 < count_open_files(tmp_path) <= MAX_OPEN_FILES
    assert count_open_files(tmp_path) == 0
    assert valid.all()
    assert np.abs(rgb - evaluate_pattern(*np.meshgrid(np.arange(-63, 64), np.arange(63, -64, -1)))).max() < 4
