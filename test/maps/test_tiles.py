"""Tile directories."""

import shutil

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from helpers.synthetic_maps import LOCAL_FRAME, assert_window_aligned, read_window, write_tiles


@pytest.mark.parametrize(
    ("local_frame", "is_tms"),
    [(LOCAL_FRAME, False), (LOCAL_FRAME, True), (LocalFrame(-16.8, 179.9999), False)],
    ids=["xyz", "tms", "across 180"],
)
def test_tile_directory_is_georeferenced(tmp_path, local_frame, is_tms):
    with Imagery(write_tiles(tmp_path, local_frame, is_tms)) as imagery:
        for resolution_m in (0.5, 2.5):
            assert_window_aligned(imagery, resolution_m, local_frame)
        assert np.abs(local_frame.to_meters(*imagery.parts[0].outline.T)).max() < 200
        assert imagery.uses(next(tmp_path.glob("19/*/*.png")))


def test_incomplete_zoom_is_not_an_overview_and_missing_tile_is_invalid(tmp_path):
    write_tiles(tmp_path)
    for path in sorted(tmp_path.glob("18/*/*.png"))[1:]:
        path.unlink()
    assert read_window(tmp_path, 32, 2.5).valid.all()

    finest_paths = sorted(tmp_path.glob("19/*/*.png"))
    finest_paths[len(finest_paths) // 2].unlink()
    assert 0.3 < read_window(tmp_path, 32, 2.5).valid.mean() < 0.95


def test_deleted_tile_directory_fails_read(tmp_path):
    with Imagery(directory := write_tiles(tmp_path / "tiles")) as imagery:
        shutil.rmtree(directory)
        with pytest.raises(InputError, match="Cannot read the map"):
            imagery.read(LOCAL_FRAME, -32, 32, 1, 64, 64)
