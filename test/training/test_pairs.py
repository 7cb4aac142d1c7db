"""Sampling of training pairs."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cmin_ros.training.pairs import draw_pairs, make_centered_grid


@pytest.fixture
def no_augmentation(monkeypatch):
    for name in ("augment_query", "augment_reference", "simulate_construction"):
        monkeypatch.setattr(f"cmin_ros.training.pairs.{name}", lambda rng, image, _: image)


@pytest.mark.usefixtures("no_augmentation")
@pytest.mark.parametrize("crop", ["rectified", "random_scale"])
def test_pair_ground_truth_aligns_view_with_window(training_scenes, crop):
    pairs = draw_pairs(training_scenes, np.random.default_rng(0), count=8, view=96, window=192, crop=crop)
    token_centers = torch.view_as_complex(torch.from_numpy(make_centered_grid(24)) * 4)
    rotated = torch.view_as_real(torch.polar(pairs.scale, pairs.angle)[:, None, None] * token_centers)
    assert (rotated + pairs.center[:, None, None] - pairs.token_positions).norm(dim=-1).mean() < 1

    def compute_pixel_error(windows):
        warped = F.grid_sample(F.avg_pool2d(windows, 3, 1, 1), pairs.token_positions / 96, align_corners=False)
        is_inside = (pairs.token_positions.abs() < 90).all(-1)
        return (warped - F.avg_pool2d(pairs.view, 4)).abs().mean(1)[is_inside].mean()

    assert compute_pixel_error(pairs.window) < 0.02
    assert compute_pixel_error(pairs.window[torch.arange(8) ^ 1]) > 0.15


@pytest.mark.usefixtures("no_augmentation")
def test_mirrored_window_has_no_true_match_beyond_scene_border(training_scenes):
    pairs = draw_pairs(training_scenes, np.random.default_rng(0), count=12, view=64, window=384)
    windows = [np.ascontiguousarray(window.permute(1, 2, 0)) for window in pairs.window]
    for index, (x, y) in enumerate((pairs.center + 192).int().tolist()):
        patch = windows[index][y - 16 : y + 16, x - 16 : x + 16]
        assert cv2.matchTemplate(windows[index ^ 1], patch, cv2.TM_CCOEFF_NORMED).max() < 0.85


def test_draw_pairs_is_determined_by_seed(training_scenes):
    first, repeated, other = (
        draw_pairs(training_scenes, np.random.default_rng(seed), 40, 64, 96) for seed in (1, 1, 2)
    )
    torch.testing.assert_close(first, repeated, rtol=0, atol=0)
    assert not torch.equal(first.view, other.view)


def test_draw_pairs_returns_pixels_in_unit_range(training_scenes):
    pairs = draw_pairs(training_scenes, np.random.default_rng(1), 40, 64, 96)
    for images in (pairs.view, pairs.window):
        assert images.min() >= 0
        assert images.max() <= 1
