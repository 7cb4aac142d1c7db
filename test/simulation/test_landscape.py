"""Synthetic landscapes."""

import cv2
import numpy as np
import pytest
import rasterio

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.simulation.landscape.layout import LandscapeLayout
from cmin_ros.simulation.landscape.renderer import LandscapeRenderer


def test_landscape_acquisitions_are_aligned_but_differ_in_appearance(imagery, ground):
    windows = [acquisition.read(LocalFrame(47, 8), -298, 298, 1, 596, 596) for acquisition in (imagery, ground)]
    assert all(window.valid.all() for window in windows)
    assert imagery.resolution_m == pytest.approx(0.4)
    first, second = (cv2.cvtColor(window.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) for window in windows)
    assert np.abs(first - second).mean() > 8
    assert 0.3 < np.corrcoef(first.ravel(), second.ravel())[0, 1] < 0.9
    assert np.hypot(*cv2.phaseCorrelate(first, second)[0]) < 0.3


def test_write_landscape_is_deterministic_for_a_seed(tmp_path):
    first, same_seed, other_seed = (
        write_landscape(tmp_path / str(index), 160, 100, seed).ground.read_bytes()
        for index, seed in enumerate([3, 3, 4])
    )
    assert first == same_seed
    assert first != other_seed


def test_write_landscape_writes_the_requested_size(tmp_path):
    with rasterio.open(write_landscape(tmp_path, 160, 100).map) as dataset:
        assert dataset.shape == (250, 400)


def test_write_landscape_rejects_zero_width(tmp_path):
    with pytest.raises(InputError, match="sides"):
        write_landscape(tmp_path, 0)


def test_render_block_leaves_no_seam_between_blocks():
    renderer = LandscapeRenderer(LandscapeLayout(160, 160, 1), 1, 0, 0.4)
    halves = np.hstack([renderer.render_block(0, 0, 200, 400), renderer.render_block(200, 0, 200, 400)])
    assert np.abs(halves.astype(int) - renderer.render_block(0, 0, 400, 400))[:, 196:204].mean() < 1


def test_scale_enlarges_the_pixels_and_keeps_their_count(tmp_path):
    with Imagery(write_landscape(tmp_path, 1000, scale=10).map) as imagery:
        assert imagery.resolution_m == pytest.approx(4)
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert dataset.shape == (250, 250)
