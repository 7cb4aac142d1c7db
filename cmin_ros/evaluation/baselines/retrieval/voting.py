"""The paper's three votes: of keypoints on an offset, of patches on a position, and of patches on a map."""

import math
from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from cmin_ros.evaluation.baselines.retrieval.config import CONFIG, PATCH_SIDE_PX
from cmin_ros.evaluation.baselines.retrieval.embedding import resize_square
from cmin_ros.geometry.position import EastNorth


def find_densest_cluster(points: np.ndarray, radius: float) -> tuple[EastNorth, int]:
    """Return the mean and size of the largest cluster within `radius` of one of the (n,) complex `points`.

    The cluster of the earliest point wins a tie.
    """
    is_neighbor = np.abs(points[:, None] - points) <= radius
    in_cluster = is_neighbor[is_neighbor.sum(axis=1).argmax()]
    return EastNorth(points[in_cluster].mean()), int(in_cluster.sum())


def vote_on_map(votes: Iterable[tuple[str, float]]) -> str:
    """Return the most frequent name among (map name, distance) votes. The smaller sum of distances wins a tie."""
    distances = defaultdict(list)
    for map_name, distance in votes:
        distances[map_name].append(distance)
    return min(distances, key=lambda map_name: (-len(distances[map_name]), sum(distances[map_name])))


def estimate_sift_offset(query_image: np.ndarray, map_image: np.ndarray) -> EastNorth:
    """Return the query's center relative to the map image's, in patch sides, or 0 if too few matches agree."""
    sift = cv2.SIFT.create()
    (query_keypoints, query_descriptors), (map_keypoints, map_descriptors) = (
        sift.detectAndCompute(cv2.cvtColor(resize_square(image, PATCH_SIDE_PX), cv2.COLOR_RGB2GRAY), None)
        for image in (query_image, map_image)
    )
    if min(len(query_keypoints), len(map_keypoints)) < CONFIG.min_offset_votes:
        return EastNorth()
    # SIFT repeats a keypoint for each of its orientations. The set gives each pair of positions one vote.
    pixel_pairs = {
        (complex(*query_keypoints[best.queryIdx].pt), complex(*map_keypoints[best.trainIdx].pt))
        for best, second in cv2.BFMatcher().knnMatch(query_descriptors, map_descriptors, k=2)
        if best.distance < CONFIG.ratio_test * second.distance
        and abs(math.remainder(query_keypoints[best.queryIdx].angle - map_keypoints[best.trainIdx].angle, 360))
        < CONFIG.max_orientation_error_deg
    }
    if not pixel_pairs:
        return EastNorth()
    offsets = np.array([(target - source).conjugate() / PATCH_SIDE_PX for source, target in pixel_pairs])
    offset, vote_count = find_densest_cluster(offsets, CONFIG.offset_radius)
    return offset if vote_count >= CONFIG.min_offset_votes else EastNorth()
