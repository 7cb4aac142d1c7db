"""Contrastive descriptor losses."""

import numpy as np
import torch

from cmin_ros.model.checkpoint import read_checkpoint
from cmin_ros.training.losses.descriptor import _compute_heatmap_logits, compute_token_loss
from cmin_ros.training.pairs import draw_pairs, make_centered_grid


def test_token_loss_does_not_reward_encoding_image_position(training_scenes):
    pairs = draw_pairs(training_scenes, np.random.default_rng(0), count=16, view=96, window=128)

    def compute_loss(gain):
        """Use descriptors whose logit is -gain times the squared distance of view position and window position."""
        view, window = (
            torch.from_numpy(make_centered_grid(size)).permute(2, 0, 1).expand(16, -1, -1, -1) for size in (24, 32)
        )
        view = torch.cat([2 * view, -torch.ones_like(view)], 1) * gain
        torch.manual_seed(0)
        return compute_token_loss(view, torch.cat([window, window.square()], 1), pairs, torch.float32)

    assert min(compute_loss(gain) for gain in (0.003, 0.01, 0.03)) > compute_loss(0) - 0.1


@torch.no_grad()
def test_negative_heatmap_logits_are_those_of_mirrored_window(training_scenes):
    pairs = draw_pairs(training_scenes, np.random.default_rng(0), count=2, view=64, window=96)
    network = read_checkpoint().build_network().eval()
    view = network.extract_tokens(pairs.view, pairs.view_mask)
    window = network.extract_tokens(pairs.window, pairs.window_mask)
    mirrored_window = [[tokens.flip(0) for tokens in stage] for stage in window]
    expected = _compute_heatmap_logits(network, view, mirrored_window)[:, 0]
    torch.testing.assert_close(_compute_heatmap_logits(network, view, window)[:, 1], expected)
