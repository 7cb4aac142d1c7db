"""Every use of another library's private API. test/common/test_compat.py fails when one of them changes upstream.

Libraries are imported inside the functions, so that a caller loads only the library that it needs.
"""

from contextlib import suppress
from typing import Any


def ignore_numba_cache_write_errors(dispatcher: Any) -> Any:
    """Patch and return a function from `numba.njit(cache=True)`, so that it runs when its cache cannot be saved.

    Numba saves the cache during the first call, and propagates the OSError of a full disk to the caller.
    """
    save_overload = dispatcher._cache.save_overload

    def try_save_overload(*arguments: Any) -> None:
        with suppress(OSError):
            save_overload(*arguments)

    dispatcher._cache.save_overload = try_save_overload
    return dispatcher


def get_gdal_error_class() -> type[Exception]:
    """Return the base class of the GDAL errors that rasterio raises without wrapping them in a `RasterioError`."""
    from rasterio._err import CPLE_BaseError

    return CPLE_BaseError
