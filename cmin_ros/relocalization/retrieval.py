"""Retrieval of candidate poses for an image from the index alone, without reading the map."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.coarse_search import build_templates, compute_reference_spectrum, compute_scores, find_peaks
from cmin_ros.matching.feature_map import TOKENS_PER_CELL
from cmin_ros.matching.map_features import VIEW_CANVAS_PX, ReferencePatch
from cmin_ros.matching.query_view import QueryView
from cmin_ros.matching.refinement import refine_alignment
from cmin_ros.matching.search_region import PoseGrid, ViewSpec, count_calibrated_windows
from cmin_ros.matching.verification.confidence_model import compute_false_match_multiplier
from cmin_ros.model.presets import IMAGE_SIZE_MULTIPLE, STRIDE
from cmin_ros.relocalization.embedding import PATCH_SIDE_CELLS
from cmin_ros.relocalization.index import DescriptorGrid, IndexShard, MapIndex
from cmin_ros.relocalization.shards import Mosaic, ShardSpec

RetrievalMethod = Literal["auto", "correlation", "retrieval"]


@dataclass(frozen=True)
class RetrievalConfig:
    """All values are chosen."""

    log_height_step: float = math.log(2) / 2  # between the heights at which the image is rectified
    min_footprint_size_px: int = 90  # a pyramid level serves footprints from this size to twice this size
    # Cells times rotation-scale factors. Beyond this, nearest-neighbor search is much faster and finds as much.
    max_correlation_cost: float = 3e6
    peak_count: int = 16  # of the correlation of each view with each shard
    neighbor_count: int = 8  # for each query vector
    shortlist_size: int = 160  # hits that are refined; a quarter as many after correlation
    refinement_iterations: int = 2


RETRIEVAL = RetrievalConfig()


class ReachableRegion(NamedTuple):
    """A bound on the vehicle's position."""

    center: LatLon
    radius_m: float


class RetrievalCandidate(NamedTuple):
    spec: ShardSpec
    candidate: Candidate  # in the local frame of `spec`


class _Hit(NamedTuple):
    score: float
    grid: DescriptorGrid
    view: QueryView
    rotation_scale: complex
    center_cell: complex  # column + 1j * row


class CandidateRetriever:
    """Search an index by exhaustive correlation on a small area, and by nearest-neighbor search on a large one."""

    def __init__(self, index: MapIndex, method: RetrievalMethod = "auto") -> None:
        self._embedding, self._method = index.embedding, method
        self._pyramids: dict[Mosaic, list[IndexShard]] = defaultdict(list)  # each from fine to coarse
        for shard in index.shards:
            self._pyramids[shard.grid.spec.parts].append(shard)

    def retrieve_candidates(
        self, pose_grid: PoseGrid, region: ReachableRegion | None = None
    ) -> tuple[list[RetrievalCandidate], float]:
        """Return candidates, best first, and the search's false-match multiplier.

        A `region` gives no candidates if it excludes nothing, since the search without it follows, or if it is too
        large for correlation, since the FAISS store cannot be restricted to it.
        """
        views = self._encode_views(pose_grid)
        searches = [
            (shard, view, ranges)
            for shard, view in views
            if all(ranges := _compute_cell_ranges(shard.grid, region, view.footprint_size_m))
        ]
        rotation_scales = pose_grid.rotation_scales
        cost = len(rotation_scales) * sum(len(rows) * len(columns) for *_, (rows, columns) in searches)
        use_correlation = self._method == "correlation" or (
            self._method == "auto" and cost <= RETRIEVAL.max_correlation_cost
        )
        is_unrestricted = sum(ranges == shard.grid.extent for shard, _, ranges in searches) == len(views)
        if region and (is_unrestricted or not use_correlation):
            return [], 1.0
        hits, window_count = [], 0.0
        for shard, view, (rows, columns) in searches:
            if use_correlation:
                hits += _correlate_view(shard.grid, view, rotation_scales, rows, columns)
            else:
                hits += self._find_nearest_patches(shard, view, rotation_scales)
            area_m2 = min(shard.grid.area_m2, len(rows) * len(columns) * shard.grid.cell_size_m**2)
            window_count += count_calibrated_windows(area_m2, view.footprint_size_m)
        hits.sort(key=lambda hit: -hit.score)
        candidates = map(_refine_hit, hits[: RETRIEVAL.shortlist_size // (4 if use_correlation else 1)])
        return (
            sorted(candidates, key=lambda item: -item.candidate.alignment.ranking_score),
            compute_false_match_multiplier(window_count),
        )

    def _encode_views(self, pose_grid: PoseGrid) -> list[tuple[IndexShard, QueryView]]:
        """Return, for each pose and mosaic, the coarsest shard that resolves the footprint, and a view at its scale."""
        shards, specs = [], []
        for footprint, height_m in pose_grid.poses:
            size_m = footprint.size * height_m
            for pyramid in self._pyramids.values():
                usable = (
                    one
                    for one in pyramid[::-1]
                    if size_m / one.grid.spec.resolution_m >= RETRIEVAL.min_footprint_size_px
                )
                shard = next(usable, pyramid[0])
                resolution_m = shard.grid.spec.resolution_m
                side_px = VIEW_CANVAS_PX + IMAGE_SIZE_MULTIPLE * (size_m / resolution_m > VIEW_CANVAS_PX)
                shards.append(shard)
                specs.append(ViewSpec(footprint, height_m, resolution_m, side_px))
        return list(zip(shards, pose_grid.encode_views(specs), strict=True))

    def _find_nearest_patches(self, shard: IndexShard, view: QueryView, rotation_scales: np.ndarray) -> list[_Hit]:
        """Query four offset patches per rotation-scale factor, so that one is within a cell of a map patch."""
        templates = build_templates(view.features, rotation_scales)
        start = (templates.shape[-1] - PATCH_SIDE_CELLS) // 2 - 1
        window = slice(start, start + PATCH_SIDE_CELLS + 2)
        queries = self._embedding(templates[..., window, window], 2)
        scores, neighbors = shard.store.search(queries.reshape(-1, queries.shape[-1]), RETRIEVAL.neighbor_count)
        hits: dict[int, _Hit] = {}
        for index in np.argsort(-scores, axis=None)[: 4 * RETRIEVAL.shortlist_size]:
            template, query_row, query_column, _ = np.unravel_index(index, (*queries.shape[:3], scores.shape[1]))
            if (patch_index := neighbors.flat[index]) >= 0 and patch_index not in hits:
                row, column = shard.patch_centers[patch_index]
                center_cell = complex(column + 1 - 2 * query_column, row + 1 - 2 * query_row)
                hits[patch_index] = _Hit(
                    float(scores.flat[index]), shard.grid, view, complex(rotation_scales[template]), center_cell
                )
        return list(hits.values())


def _correlate_view(
    grid: DescriptorGrid, view: QueryView, rotation_scales: np.ndarray, rows: range, columns: range
) -> list[_Hit]:
    reference = compute_reference_spectrum(grid.crop_cells(rows, columns), len(view.features.weight))
    top_left = complex(columns.start, rows.start)
    return [
        _Hit(peak.score, grid, view, peak.rotation_scale, top_left + peak.translation / TOKENS_PER_CELL)
        for peak in find_peaks(*compute_scores(view.features, reference, rotation_scales), RETRIEVAL.peak_count)
    ]


def _compute_cell_ranges(
    grid: DescriptorGrid, region: ReachableRegion | None, footprint_size_m: float
) -> tuple[range, ...]:
    """Return the rows and the columns to search. One of them is empty if `region` is outside `grid`."""
    if region is None:
        return grid.extent
    east, north = np.nan_to_num(grid.spec.local_frame.to_meters(*region.center), posinf=1e9) / grid.cell_size_m
    radius = (region.radius_m + footprint_size_m) / grid.cell_size_m
    return tuple(
        range(max(extent.start, math.floor(center - radius)), min(extent.stop, math.ceil(center + radius)))
        for extent, center in zip(grid.extent, (-north, east), strict=True)
    )


def _refine_hit(hit: _Hit) -> RetrievalCandidate:
    """Align the whole view with the stored cells, treating both as tokens of twice the size."""
    image, cell_size_m = hit.view.ortho_image, hit.grid.cell_size_m
    pooled_image = replace(image, resolution_m=image.resolution_m * TOKENS_PER_CELL)
    view = replace(hit.view, features=hit.view.features.pooled, ortho_image=pooled_image)
    radius = len(view.features.weight) // 2 + 6
    row, column = round(hit.center_cell.imag) - radius, round(hit.center_cell.real) - radius
    cells = hit.grid.crop_cells(range(row, row + 2 * radius), range(column, column + 2 * radius))
    patch = ReferencePatch(cells, image.rgb[:0], cell_size_m / STRIDE, EastNorth(column, -row) * cell_size_m)
    translation = hit.center_cell - complex(column, row)
    alignment = refine_alignment(
        view.features, cells, hit.rotation_scale, translation, max_iterations=RETRIEVAL.refinement_iterations
    )
    return RetrievalCandidate(hit.grid.spec, Candidate(view, patch, alignment))
