"""The augmentation with tall buildings."""

import pytest
import torch

from cmin_ros.training.data.buildings import march_rays, render_buildings


def test_render_buildings_displaces_roof_and_draws_facade():
    heights, image = torch.zeros(1, 1, 64, 64), torch.zeros(1, 3, 64, 64)
    heights[..., 20:40, 20:30] = 0.5
    image[:, 0, 20:40, 20:30] = 1
    parallax = torch.tensor([24.0, 0.0]).view(1, 2, 1, 1)  # moves this roof by 12 px
    hit_heights = march_rays(heights, parallax, 24)[0, 0, 30]
    assert hit_heights[33:41].tolist() == pytest.approx([0.5] * 8)
    assert not hit_heights[:19].any()
    assert not hit_heights[44:].any()

    rendered, facade_mask = render_buildings(image, heights, parallax, 24)
    assert rendered[0, 0, 30, 33:41].min() > 0.99
    assert facade_mask[0, 0, 30, 21:30].min() == 1
    assert not facade_mask[0, 0, 30, 33:].any()


def test_render_buildings_preserves_flat_ground():
    torch.manual_seed(0)
    image = torch.rand(2, 3, 32, 32)
    rendered, _ = render_buildings(image, torch.zeros(2, 1, 32, 32), torch.randn(2, 2, 32, 32), 8)
    torch.testing.assert_close(rendered, image)
