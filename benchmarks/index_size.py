"""Build time, file size, memory, query time and recall of an index of a given area.

    python benchmarks/index_size.py FLIGHT --map MAP --imagery SCENES --km2 10 --work DIRECTORY

The flight's map is padded to that area: up to half with training scenes, and the rest with generated landscapes.
DIRECTORY caches the padding and the index, so that a second run only queries.
"""

import math
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import numpy as np
import rasterio
import typer
from markdown_tables import Row, format_table
from trials import run_script

from cmin_ros.cli.options import SettingOverrides, parse_settings
from cmin_ros.common.hardware import describe_hardware
from cmin_ros.common.process import configure_process
from cmin_ros.evaluation.localization_metrics import MIN_FOUND_RADIUS_M, LocalizationMetrics
from cmin_ros.evaluation.replay import compute_footprint_size_m
from cmin_ros.flights.folder import Flight
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.maps.imagery import Imagery
from cmin_ros.relocalization.build import build_index
from cmin_ros.relocalization.index import open_index
from cmin_ros.relocalization.relocalizer import Relocalizer
from cmin_ros.relocalization.shards import compute_extent_km2
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.tracking.settings import Settings
from cmin_ros.training.scenes import load_training_scenes

_TILE_PX = 256
_TILE_RESOLUTION_M = 0.6
_MAX_LANDSCAPE_KM2 = 16.0  # of one generated file


def write_mosaic(scene_directory: Path, area_km2: float, output_path: Path) -> None:
    """Write a square map of distinct tiles from the training scenes, of at most about `area_km2`."""
    tiles = [
        image[top : top + _TILE_PX, left : left + _TILE_PX]
        for image in (scene.pyramid[0][0] for scene in load_training_scenes(scene_directory, []).scenes)
        for top in range(0, image.shape[0] - _TILE_PX + 1, _TILE_PX)
        for left in range(0, image.shape[1] - _TILE_PX + 1, _TILE_PX)
    ]
    grid_size = min(math.isqrt(len(tiles)), max(1, round(math.sqrt(area_km2) * 1e3 / (_TILE_PX * _TILE_RESOLUTION_M))))
    indices = np.random.default_rng(0).permutation(len(tiles))[: grid_size**2].reshape(grid_size, grid_size)
    pixels = np.vstack([np.hstack([tiles[index] for index in row]) for row in indices]).transpose(2, 0, 1)
    crs, transform = LocalFrame(10, 10).crs, rasterio.Affine(_TILE_RESOLUTION_M, 0, 0, 0, -_TILE_RESOLUTION_M, 0)
    with rasterio.open(output_path, "w", "GTiff", *pixels.shape[1:], 3, crs, transform, "uint8", tiled=True) as dataset:
        dataset.write(pixels)


def pad_map(map_path: Path, scene_directory: Path, area_km2: float, work_directory: Path) -> list[Path]:
    """Return `map_path` and enough padding maps to cover `area_km2`, writing those that do not exist."""

    def compute_missing_km2() -> float:
        with Imagery(paths) as imagery:
            return area_km2 - compute_extent_km2(imagery.parts)

    paths = [map_path]
    if (missing_km2 := compute_missing_km2()) > 0.5:
        paths.append(work_directory / f"mosaic-{area_km2:g}.tif")
        if not paths[-1].exists():
            write_mosaic(scene_directory, missing_km2 / 2, paths[-1])
    while (missing_km2 := compute_missing_km2()) > 0.5:
        side_m, seed = round(math.sqrt(min(missing_km2, _MAX_LANDSCAPE_KM2)) * 1e3), len(paths)
        paths.append(work_directory / f"land-{seed}-{side_m}" / "map.tif")
        if not paths[-1].exists():
            write_landscape(paths[-1].parent, side_m, seed=seed, center=(20, seed)).ground.unlink()
    return paths


def get_peak_memory_mb() -> int:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)


def measure_build(map_paths: list[Path], index_path: Path, settings: Settings) -> Row:
    start_s = time.perf_counter()
    with Imagery(map_paths) as imagery:
        build_index(imagery, settings.model.load_encoder(), index_path)
    return {"Build s": round(time.perf_counter() - start_s), "Build MB": get_peak_memory_mb()}


def measure_queries(
    flight: Path,
    stride: int,
    map_paths: list[Path],
    index_path: Path,
    settings: Settings,
    method: str,
    has_heading: bool,
) -> Row:
    encoder, metrics, top1_count, latencies_ms = settings.model.load_encoder(), LocalizationMetrics(), 0, []
    with (
        Imagery(map_paths) as imagery,
        closing(Relocalizer(open_index(index_path, imagery, encoder), encoder, settings, method)) as relocalizer,
    ):
        for record in Flight(flight).shots[::stride]:
            frame = replace(record.load(), has_heading=has_heading)
            relocalizer.reset(None, 0)
            start_s = time.perf_counter()
            result = relocalizer.update(frame)
            latencies_ms.append((time.perf_counter() - start_s) * 1e3)
            metrics.add_estimate(result.estimate, record.truth, compute_footprint_size_m(frame))
            for match in result.matches[:1]:
                position = match.search.local_frame.to_lat_lon(match.candidate.position)
                top1_count += math.hypot(*compute_offset_m(*record.truth, *position)) <= MIN_FOUND_RADIUS_M
    return {
        "Method": method,
        "Compass": "yes" if has_heading else "no",
        "Frames": metrics.frame_count,
        "Ranked first": top1_count,
        "Found": metrics.found_count,
        "False fixes": metrics.false_fix_count,
        "Median ms": round(np.median(latencies_ms)),
        "Search MB": get_peak_memory_mb(),
    }


def run_in_subprocess(function, *arguments):
    """Call `function` in a new process, so that its peak memory is measured in isolation."""
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=configure_process) as pool:
        return pool.submit(function, *arguments).result()


def main(
    flight: Path,
    map_path: Annotated[Path, typer.Option("--map")],
    scene_directory: Annotated[Path, typer.Option("--imagery", help="Training scenes, used as padding.")],
    area_km2: Annotated[float, typer.Option("--km2")],
    work_directory: Annotated[Path, typer.Option("--work")],
    methods: Annotated[list[str] | None, typer.Option("--method", help="auto, correlation or retrieval.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Use every nth frame.")] = 6,
    overrides: SettingOverrides = None,
) -> None:
    settings, index_path = parse_settings(overrides), work_directory / f"{area_km2:g}.index"
    work_directory.mkdir(parents=True, exist_ok=True)
    typer.echo(describe_hardware())
    map_paths = run_in_subprocess(pad_map, map_path, scene_directory, area_km2, work_directory)
    build_row = {} if index_path.exists() else run_in_subprocess(measure_build, map_paths, index_path, settings)
    rows = [
        run_in_subprocess(measure_queries, flight, every, map_paths, index_path, settings, method, has_heading)
        for method in methods or ["auto"]
        for has_heading in (True, False)
    ]
    rows[0] |= {"File MB": index_path.stat().st_size / 1e6, **build_row}
    typer.echo("\n" + format_table(rows))


if __name__ == "__main__":
    run_script(main)
