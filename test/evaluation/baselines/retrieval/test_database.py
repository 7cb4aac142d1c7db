"""The patch database of the retrieval baseline."""

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.retrieval.database import MapPatch, PatchDatabase, extract_patches
from cmin_ros.geometry.position import EastNorth
from helpers.evaluation import LOCAL_FRAME


@pytest.fixture
def database():
    patches = [
        MapPatch(map_name, EastNorth(east), 100, lambda: np.zeros((8, 8, 3), np.uint8))
        for map_name, east in [("a", 0), ("a", 20), ("b", 0), ("a", 300)]
    ]
    return PatchDatabase.from_patches(patches, lambda images: np.array([[50, 0], [9, 1], [0.2, 0.1], [0, 1]]))


def test_find_nearest_ranks_by_cosine_distance_and_suppresses_neighbors(database):
    nearest = database.find_nearest(np.array([1.0, 0]), 5)
    assert [patch for patch, _ in nearest] == [database.patches[index] for index in (0, 2, 3)]
    assert [distance for _, distance in nearest] == pytest.approx([0, 1 - 2 / 5**0.5, 1])


def test_select_map_excludes_other_maps(database):
    [(patch, _)] = database.select_map("b").find_nearest(np.array([1.0, 0]))
    assert patch is database.patches[2]


def test_database_rejects_map_smaller_than_patch(imagery):
    patches = list(extract_patches("map", imagery, LOCAL_FRAME, 2000, 100))
    with pytest.raises(InputError, match="no patches"):
        PatchDatabase.from_patches(patches, lambda images: np.ones((len(images), 1)))
