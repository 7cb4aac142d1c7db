"""These tests fail when a library changes a private API that `compat` uses, or no longer needs the workaround."""

import importlib.util

import numba
import pytest
from numba.core.caching import IndexDataCacheFile
from rasterio.errors import RasterioError
from rasterio.warp import transform

from cmin_ros.common.compat import get_gdal_error_class, ignore_numba_cache_write_errors


@pytest.fixture
def unsavable_dispatcher(tmp_path, monkeypatch):
    """A cached Numba function whose cache file cannot be written."""

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    (tmp_path / "kernel.py").write_text("def double(x): return 2 * x")
    spec = importlib.util.spec_from_file_location("kernel", tmp_path / "kernel.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    return numba.njit(cache=True)(module.double)


def test_unpatched_numba_propagates_cache_write_error(unsavable_dispatcher):
    with pytest.raises(OSError, match="No space left"):
        unsavable_dispatcher(21)


def test_patched_numba_ignores_cache_write_error(unsavable_dispatcher):
    assert ignore_numba_cache_write_errors(unsavable_dispatcher)(21) == 42


def test_rasterio_raises_unwrapped_gdal_error():
    with pytest.raises(get_gdal_error_class()) as raised:
        transform('LOCAL_CS["site",UNIT["metre",1]]', "EPSG:4326", [0], [0])
    assert not isinstance(raised.value, RasterioError)
