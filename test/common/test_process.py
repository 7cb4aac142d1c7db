"""Process-wide settings, each checked in a new process."""

import platform
import subprocess
import sys

import pytest

_COUNT_PAGE_FAULTS = """
import resource
for _ in range(5):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    buffers = [b"x" * (1 << 20) for _ in range(64)]
    del buffers
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
_CONFIGURE = "from cmin_ros.common.process import configure_process; configure_process()\n"


def run_script(source):
    return int(subprocess.check_output([sys.executable, "-c", source]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is configured")
def test_configure_process_avoids_repeated_page_faults():
    assert run_script(_CONFIGURE + _COUNT_PAGE_FAULTS) < run_script(_COUNT_PAGE_FAULTS) / 10


@pytest.mark.parametrize(("user_value", "expected_megabytes"), [(None, 128), ("64", 64)])
def test_configure_process_limits_gdal_cache_unless_user_has(monkeypatch, user_value, expected_megabytes):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    if user_value:
        monkeypatch.setenv("GDAL_CACHEMAX", user_value)
    source = f"import rasterio.env\n{_CONFIGURE}print(rasterio.env.get_gdal_config('GDAL_CACHEMAX'))"
    assert run_script(source) == expected_megabytes << 20
