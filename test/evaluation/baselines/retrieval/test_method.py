"""Localization of a key image by the retrieval baseline."""

from dataclasses import replace

import numpy as np
import pytest

from cmin_ros.evaluation.baselines.retrieval.database import MapPatch, PatchDatabase, extract_patches
from cmin_ros.evaluation.baselines.retrieval.embedding import create_pooled_embedder
from cmin_ros.evaluation.baselines.retrieval.method import (
    QueryPatch,
    RetrievalResult,
    retrieve_patches,
    vote_on_position,
)
from cmin_ros.geometry.position import EastNorth
from helpers.evaluation import LOCAL_FRAME


@pytest.mark.parametrize(
    ("options", "expected_center"),
    [({}, 15 + 3j), ({"correct_offset": False}, 15), ({"use_density_vote": False}, 310 + 3j)],
)
def test_vote_on_position_combines_results_of_majority_map(options, expected_center):
    results = [
        RetrievalResult(MapPatch(name, EastNorth(), 100, np.zeros), 0.1, EastNorth(east), EastNorth(east, 3))
        for name, east in [("a", 10), ("a", 20), ("a", 900), ("b", 12)]
    ]
    map_name, center = vote_on_position(results, **options)
    assert map_name == "a"
    assert center == expected_center


def test_offset_correction_locates_key_image_between_patches(imagery, ground, encoder):
    embedder, truth = create_pooled_embedder(encoder, side_px=64), EastNorth(6, -5)
    patches = list(extract_patches("correct", imagery, LOCAL_FRAME, 150, 150))
    flipped_patches = [
        replace(patch, map_name="flipped", read_image=lambda patch=patch: patch.read_image()[::-1].copy())
        for patch in patches
    ]
    queries = [
        QueryPatch(ground.read_square(LOCAL_FRAME, truth + offset * 150, 150, 256).rgb, offset)
        for offset in (EastNorth(east, north) for east in (-0.5, 0.5) for north in (-0.5, 0.5))
    ]
    results = retrieve_patches(PatchDatabase.from_patches(flipped_patches + patches, embedder), embedder, queries)
    map_name, corrected_center = vote_on_position(results)
    _, uncorrected_center = vote_on_position(results, correct_offset=False)
    assert len(patches) == 16
    assert map_name == "correct"
    assert uncorrected_center == pytest.approx(0, abs=0.1)
    assert corrected_center == pytest.approx(truth, abs=3)
