"""Numba compilation with an optional disk cache."""

from collections.abc import Callable
from typing import Any

import numba

from cmin_ros.common.compat import ignore_numba_cache_write_errors


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a `numba.njit(**options)` decorator that caches machine code on disk if the cache can be written."""

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return ignore_numba_cache_write_errors(numba.njit(cache=True, **options)(function))
        except RuntimeError:  # Numba found no writable cache directory
            return numba.njit(**options)(function)

    return compile_function
