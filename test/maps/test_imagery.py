"""Opening, layering and fingerprinting maps."""

import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from affine import Affine

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import LOCAL_FRAME, get_error_message, make_pattern_image, read_window, write_raster


def compute_fingerprint(path):
    with Imagery(path) as imagery:
        return imagery.fingerprint


@pytest.fixture
def map_path(tmp_path):
    return write_raster(tmp_path / "map.tif", make_pattern_image())


def test_imagery_rejects_missing_map(tmp_path):
    for paths in (tmp_path / "absent.tif", "", []):
        assert "missing" in get_error_message(paths)


def test_imagery_rejects_empty_directory(tmp_path):
    assert "is empty" in get_error_message(tmp_path)


def test_imagery_accepts_name_with_leading_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_raster(tmp_path / "~site.tif", make_pattern_image())
    with Imagery(path.name) as imagery:
        assert imagery.paths == [path]


@pytest.mark.parametrize("window", [(math.nan, 0, 1, 8, 8), (0, 0, 0, 8, 8), (0, 0, 1, 0, 8), (0, 0, 1, 10**5, 10**5)])
def test_read_rejects_invalid_window(imagery, window):
    with pytest.raises(InputError, match="map window"):
        imagery.read(LOCAL_FRAME, *window)


def test_read_prefers_first_map_and_fills_nodata_from_next(tmp_path):
    pixels = np.full((64, 64), 60, np.uint8)
    pixels[:10, :10] = 7
    small_path = write_raster(tmp_path / "a.tif", pixels, nodata=7)
    large_path = write_raster(tmp_path / "b.tif", np.full((128, 128), 200, np.uint8))
    (tmp_path / "notes.txt").write_text("not a map")
    (tmp_path / "._a.tif").write_text("not a map")
    expected = np.full((128, 128, 1), 200)
    expected[32:96, 32:96] = np.where(pixels == 7, 200, 60)[..., None]
    assert (read_window(tmp_path).rgb == expected).all()
    assert (read_window([str(large_path), small_path]).rgb == 200).all()


def test_read_is_thread_safe(imagery):
    local_frame = LocalFrame(*imagery.parts[0].centre)

    def read_rgb(index):
        return imagery.read(local_frame, -200 + 7 * index, 150, 0.4 + 0.1 * index, 96, 96).rgb

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(read_rgb, range(24))), list(map(read_rgb, range(24))))


def test_fingerprint_ignores_name_and_timestamp(tmp_path, map_path):
    copy_path = shutil.copy(map_path, tmp_path / "copy.tif")
    os.utime(copy_path, (0, 0))
    assert compute_fingerprint(copy_path) == compute_fingerprint(map_path)


def test_fingerprint_depends_on_pixels(tmp_path, map_path):
    pixels = make_pattern_image()
    pixels[70, 70, 1] += 1
    assert compute_fingerprint(write_raster(tmp_path / "edited.tif", pixels)) != compute_fingerprint(map_path)


def test_fingerprint_depends_on_georeferencing(tmp_path, map_path):
    moved_path = write_raster(tmp_path / "moved.tif", make_pattern_image(), transform=Affine(1, 0, -63, 0, -1, 64))
    assert compute_fingerprint(moved_path) != compute_fingerprint(map_path)


def test_uses_follows_links(tmp_path, map_path):
    (tmp_path / "link.csv").symlink_to(map_path)
    (tmp_path / "other.csv").touch()
    with Imagery(tmp_path) as imagery:
        assert imagery.uses(map_path)
        assert imagery.uses(tmp_path / "link.csv")
        assert not imagery.uses(tmp_path / "other.csv")
        assert not imagery.uses(tmp_path / "new.csv")
