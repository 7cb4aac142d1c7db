"""The votes of the retrieval baseline."""

import numpy as np
import pytest

from cmin_ros.evaluation.baselines.retrieval.voting import estimate_sift_offset, find_densest_cluster, vote_on_map
from cmin_ros.geometry.position import EastNorth
from helpers.evaluation import LOCAL_FRAME


@pytest.fixture
def image_pair(imagery):
    """A query image, and a map image whose center is 48 m west and 24 m north of it. Both are 240 m wide."""
    return [imagery.read_square(LOCAL_FRAME, center, 240, 256).rgb for center in (EastNorth(48, -24), EastNorth())]


def test_estimate_sift_offset_recovers_translation(image_pair):
    assert estimate_sift_offset(*image_pair) == pytest.approx(0.2 - 0.1j, abs=0.005)


def test_estimate_sift_offset_is_zero_for_blank_or_rotated_image(image_pair):
    query_image, map_image = image_pair
    assert estimate_sift_offset(query_image, np.zeros_like(map_image)) == 0
    assert estimate_sift_offset(query_image, map_image[::-1, ::-1].copy()) == 0


def test_find_densest_cluster_excludes_outliers():
    mean, size = find_densest_cluster(np.array([500, 1, 2, 3, -400j]), 5)
    assert mean == 2
    assert size == 3


def test_vote_on_map_selects_majority():
    assert vote_on_map([("a", 0.1), ("b", 0.5), ("b", 0.6)]) == "b"


def test_vote_on_map_breaks_tie_by_distance():
    assert vote_on_map([("a", 0.3), ("b", 0.2)]) == "b"
