"""Orthogonalization and the learning-rate schedules."""

import pytest
import torch

from cmin_ros.training.config import read_config
from cmin_ros.training.optimizers import compute_learning_rate, orthogonalize_matrices
from helpers.training_data import CONFIG_DIRECTORY


def test_orthogonalize_matrices_moves_singular_values_near_one():
    matrices = torch.randn(2, 96, 32, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 1, 32)
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(matrices).float())
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3


def test_linear_schedule_warms_up_and_decays():
    config = read_config(CONFIG_DIRECTORY / "cmin-nano.yaml").optimizer
    assert compute_learning_rate(config, 0, 0) < config.learning_rate / 50
    factors = [compute_learning_rate(config, 999, progress) / config.learning_rate for progress in (0.2, 0.6, 1)]
    assert factors == pytest.approx([1, 0.5, 0])


def test_cosine_schedule_decays_to_zero():
    config = read_config(CONFIG_DIRECTORY / "cmin-t-paper.yaml").optimizer
    learning_rates = [compute_learning_rate(config, 0, progress) for progress in (0, 0.5, 1)]
    assert learning_rates == pytest.approx([1.5e-4, 0.75e-4, 0])
