"""Localization of a key image, the paper's term for a large north-up image split into patches, among many maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmin_ros.evaluation.baselines.retrieval.config import CONFIG
from cmin_ros.evaluation.baselines.retrieval.database import MapPatch, PatchDatabase, embed_images
from cmin_ros.evaluation.baselines.retrieval.embedding import Embedder
from cmin_ros.evaluation.baselines.retrieval.voting import estimate_sift_offset, find_densest_cluster, vote_on_map
from cmin_ros.geometry.position import EastNorth


@dataclass(frozen=True)
class QueryPatch:
    """A patch of a key image, at the scale of the database."""

    image: np.ndarray
    offset: EastNorth  # from the center of the key image, in patch sides


@dataclass(frozen=True)
class RetrievalResult:
    """The nearest map patch of one query patch, and the center of the key image that it implies."""

    patch: MapPatch
    distance: float  # cosine distance
    center: EastNorth  # assuming that the two patches coincide
    corrected_center: EastNorth  # after offset correction


def retrieve_patches(
    database: PatchDatabase, embedder: Embedder, queries: Sequence[QueryPatch]
) -> list[RetrievalResult]:
    results = []
    for query, embedding in zip(queries, embed_images(embedder, (query.image for query in queries)), strict=True):
        [(patch, distance)] = database.find_nearest(embedding)
        center = patch.center - query.offset * patch.side
        correction = estimate_sift_offset(query.image, patch.read_image()) * patch.side
        results.append(RetrievalResult(patch, distance, center, center + correction))
    return results


def vote_on_position(
    results: Sequence[RetrievalResult], correct_offset: bool = True, use_density_vote: bool = True
) -> tuple[str, EastNorth]:
    """Return the map's name and the key image's center on it. Without the density vote, centers are averaged."""
    map_name = vote_on_map((result.patch.map_name, result.distance) for result in results)
    voters = sorted((result for result in results if result.patch.map_name == map_name), key=lambda r: r.distance)
    centers = np.array([voter.corrected_center if correct_offset else voter.center for voter in voters], complex)
    radius = CONFIG.cluster_radius * voters[0].patch.side
    return map_name, find_densest_cluster(centers, radius)[0] if use_density_vote else EastNorth(centers.mean())
