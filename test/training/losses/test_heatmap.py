"""The paper's loss, mask and metric."""

import math

import pytest
import torch

from cmin_ros.training.losses.heatmap import compute_relative_distance_score, compute_weighted_balance_loss, mask_center

CENTER = torch.tensor([[50.5, -20.5]])


@pytest.fixture
def perfect_logits():
    logits = torch.full((1, 384, 384), -30.0)
    logits[:, 171 - 15 : 171 + 16, 242 - 15 : 242 + 16] = 30
    return logits


def test_weighted_balance_loss_is_zero_for_perfect_heatmap(perfect_logits):
    assert compute_weighted_balance_loss(perfect_logits, CENTER) < 1e-6


def test_weighted_balance_loss_weights_positives_by_1_in_131(perfect_logits):
    assert compute_weighted_balance_loss(perfect_logits.clamp(max=0), CENTER) == pytest.approx(math.log(2) / 131)


def test_relative_distance_score_decays_with_error(perfect_logits):
    assert compute_relative_distance_score(perfect_logits, CENTER) == 1
    assert compute_relative_distance_score(perfect_logits, CENTER + 38.4) == pytest.approx(math.exp(-1))


def test_mask_center_clears_disc_of_20_percent_radius():
    assert mask_center(torch.ones(1, 1, 128, 128)).mean() == pytest.approx(1 - math.pi * 0.2**2, abs=0.002)
