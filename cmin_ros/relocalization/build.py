"""Index construction. Encoded tiles are saved in a work directory, so that an interrupted build can resume."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import faiss
import numpy as np
import torch
from platformdirs import user_cache_path

from cmin_ros.common.files import write_file_atomically
from cmin_ros.common.parallel import map_concurrently
from cmin_ros.errors import InputError
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.feature_map import pool_descriptors
from cmin_ros.matching.map_features import encode_tile
from cmin_ros.model.encoder import Encoder
from cmin_ros.relocalization.embedding import PATCH_SIDE_CELLS, PATCH_STRIDE_CELLS, PatchEmbedding
from cmin_ros.relocalization.index import (
    FORMAT_VERSION,
    INT8_SCALE,
    TILE_SIDE_CELLS,
    DescriptorGrid,
    IndexShard,
    MapIndex,
    OutdatedIndexError,
    open_index,
)
from cmin_ros.relocalization.shards import SHARDING, ShardSpec, compute_extent_km2, plan_shards

_log = logging.getLogger(__name__)

ProgressCallback = Callable[[int, int], None]  # receives the completed and the total tile count


@dataclass(frozen=True)
class IndexBuildConfig:
    """All values are chosen."""

    max_area_km2: int = 1000  # an index is kept in memory, at about 3.5 MB per km²
    tiles_per_work_file: int = 16
    sample_tile_count: int = 256  # for fitting the embedding; also the tiles added to FAISS at once
    min_patch_coverage: float = 0.3  # fraction of a patch that has data


INDEX_BUILD = IndexBuildConfig()


def build_index(
    imagery: Imagery, encoder: Encoder, output_path: Path, progress: ProgressCallback | None = None
) -> float:
    """Write the index of `imagery` to `output_path`, and return its area in km². `progress` may raise to interrupt."""
    if (extent_km2 := compute_extent_km2(imagery.parts)) > INDEX_BUILD.max_area_km2:
        raise InputError(
            f"The maps span {extent_km2:,.0f} km², and an index holds at most {INDEX_BUILD.max_area_km2:,}: crop them."
        )
    if output_path.is_dir():
        raise InputError(f"Cannot write {output_path}: it is a directory, and an index is one file.")
    specs, work_directory = plan_shards(imagery.parts), output_path.with_name(f".{output_path.name}.work")
    tile_count, completed_count, grids = sum(len(spec.tiles) for spec in specs), 0, []
    for number, spec in enumerate(specs):
        batches = []
        with imagery.open_subset(spec.parts) as mosaic:
            for start in range(0, len(spec.tiles), INDEX_BUILD.tiles_per_work_file):
                if progress:
                    progress(completed_count, tile_count)
                work_path = work_directory / _make_cache_key(imagery, encoder) / f"{number}-{start}.npy"
                batches.append(_encode_tile_batch(work_path, mosaic, encoder, spec, start))
                completed_count += len(batches[-1])
        tiles = np.concatenate(batches)
        if (has_data := tiles.any(axis=(1, 2, 3))).any():
            nonempty_spec = spec.model_copy(update={"tiles": tuple(compress(spec.tiles, has_data))})
            grids.append(DescriptorGrid(nonempty_spec, tiles[has_data]))
    if not grids:
        shutil.rmtree(work_directory)
        raise InputError("There is nothing to index: the map holds no data.")

    sample = np.concatenate([grid.tiles[:: max(1, tile_count // INDEX_BUILD.sample_tile_count)] for grid in grids])
    embedding = PatchEmbedding.from_sample(torch.from_numpy(sample).permute(0, 3, 1, 2) / INT8_SCALE)
    empty_store = embedding.create_store()
    shards = [_build_shard(grid, embedding, faiss.clone_index(empty_store)) for grid in grids]
    MapIndex(imagery, embedding, shards).write_file(output_path, encoder)
    shutil.rmtree(work_directory, ignore_errors=True)
    return sum({grid.spec.parts: grid.area_m2 for grid in reversed(grids)}.values()) / 1e6  # each mosaic's finest level


def load_index(
    path: Path | None, imagery: Imagery, encoder: Encoder, progress: ProgressCallback | None = None
) -> MapIndex:
    """Open the index at `path`, or the cached one if `path` is None.

    An index with another release's pretrained weights is rebuilt first, and replaced only by a complete file. If it is
    read-only, it is left unchanged and the cached index is used.
    """
    if path is None:
        return open_cached_index(imagery, encoder, progress)
    with suppress(OutdatedIndexError):
        return open_index(path, imagery, encoder)
    target = path.resolve()  # a symbolic link stays one
    if not (os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)):
        _log.warning("The index %s has another release's pretrained weights and is read-only: using the cache.", path)
        return open_cached_index(imagery, encoder, progress)
    _log.info("Rebuilding the index %s from its maps, since it has another release's pretrained weights.", path)
    build_index(imagery, encoder, target, progress)
    return open_index(path, imagery, encoder)


def open_cached_index(imagery: Imagery, encoder: Encoder, progress: ProgressCallback | None = None) -> MapIndex:
    """Open the index of `imagery` in the user's cache directory, building it first if it is missing or damaged."""
    path = user_cache_path("cmin_ros") / f"{_make_cache_key(imagery, encoder)}.index"
    with suppress(InputError):
        return open_index(path, imagery, encoder)
    _log.info("Building an index of the map in %s.", path)
    build_index(imagery, encoder, path, progress)
    return open_index(path, imagery, encoder)


def _make_cache_key(imagery: Imagery, encoder: Encoder) -> str:
    return f"{imagery.fingerprint[:16]}-{encoder.fingerprint}-{FORMAT_VERSION}-{SHARDING.levels[-1]}"


def _encode_tile_batch(work_path: Path, mosaic: Imagery, encoder: Encoder, spec: ShardSpec, start: int) -> np.ndarray:
    """Return the int8 cells of a batch of tiles from `spec.tiles[start]` on, from `work_path` if that file exists."""
    with suppress(OSError, ValueError, EOFError):
        return np.load(work_path)
    tile_indices = spec.tiles[start : start + INDEX_BUILD.tiles_per_work_file]
    tiles = np.zeros((len(tile_indices), TILE_SIDE_CELLS, TILE_SIDE_CELLS, encoder.channels), np.int8)
    with write_file_atomically(work_path) as temporary_path:
        encoded = map_concurrently(
            lambda tile_index: encode_tile(mosaic, encoder, spec.local_frame, spec.level, *tile_index), tile_indices
        )
        for cells, tile in zip(tiles, encoded, strict=True):
            if tile:
                cells[:] = (pool_descriptors(tile[0]) * INT8_SCALE).round()
        np.save(temporary_path, tiles)
    return tiles


def _build_shard(grid: DescriptorGrid, embedding: PatchEmbedding, store: faiss.Index) -> IndexShard:
    """Add the embeddings of the patches centered in each tile of `grid` to the empty `store`."""
    vectors, centers, radius = [], [], PATCH_SIDE_CELLS // 2
    for count, top_left in enumerate(np.array(grid.spec.tiles) * TILE_SIDE_CELLS, 1):
        ranges = (range(start - radius, start + TILE_SIDE_CELLS - PATCH_STRIDE_CELLS + radius) for start in top_left)
        cells = torch.from_numpy(grid.crop_cells(*ranges)).permute(2, 0, 1)[None]
        coverage = torch.nn.functional.avg_pool2d(cells.norm(dim=1), PATCH_SIDE_CELLS, PATCH_STRIDE_CELLS)[0].numpy()
        vectors.append(embedding(cells, PATCH_STRIDE_CELLS)[0][coverage >= INDEX_BUILD.min_patch_coverage])
        centers.append(top_left + PATCH_STRIDE_CELLS * np.argwhere(coverage >= INDEX_BUILD.min_patch_coverage))
        if count % INDEX_BUILD.sample_tile_count == 0 or count == len(grid.spec.tiles):
            if len(batch := np.concatenate(vectors)):  # FAISS hangs when it is given no vectors
                store.add(batch)
            vectors.clear()
    return IndexShard(grid, store, np.concatenate(centers).astype(np.int32))
