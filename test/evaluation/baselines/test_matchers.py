"""The baseline matchers' RANSAC. test/system/test_benchmarks.py runs the matchers end to end."""

import numpy as np
import pytest

from cmin_ros.evaluation.baselines.matchers import fit_similarity


def test_fit_similarity_ignores_majority_outside_rotation_range():
    source = np.random.default_rng(0).normal(0, 50, (40, 2)) @ (1, 1j)
    target = np.where(np.arange(40) < 10, 1.05 * source + 7j, 1j * source)
    rotation_scale, translation = fit_similarity(source, target, 0.2, 0.2, 1)
    assert rotation_scale == pytest.approx(1.05)
    assert translation == pytest.approx(7j)
