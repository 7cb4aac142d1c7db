"""Global localization of frames from one year on a map from another: the retrieval baseline, and our relocalizer.

    python benchmarks/cross_time.py BEFORE.tif AFTER.tif --baseline densenet121 --pad OTHER.tif

Both methods get the same frames, with the same yaw and height errors, and no prior.
"""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from markdown_tables import format_table
from trials import FOOTPRINT_SIZE_M, perturb_sensor_values, run_script, sample_nadir_views

from cmin_ros.cli.options import SettingOverrides, parse_settings
from cmin_ros.common.files import read_text, write_file_atomically
from cmin_ros.common.hardware import describe_hardware
from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.retrieval.config import PATCH_SIDE_PX
from cmin_ros.evaluation.baselines.retrieval.database import PatchDatabase, embed_images, extract_patches
from cmin_ros.evaluation.baselines.retrieval.embedding import Backbone, Embedder, create_pooled_embedder
from cmin_ros.evaluation.baselines.retrieval.method import QueryPatch, retrieve_patches, vote_on_position
from cmin_ros.evaluation.localization_metrics import MIN_FOUND_RADIUS_M, LocalizationMetrics
from cmin_ros.evaluation.metrics import compute_percentage
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.geometry.rectify import Footprint, UndistortedImage
from cmin_ros.maps.imagery import Imagery
from cmin_ros.relocalization.build import build_index
from cmin_ros.relocalization.index import open_index
from cmin_ros.relocalization.relocalizer import Relocalizer
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.settings import Settings

Metrics = dict[str, float]
Queries = Sequence[tuple[Frame, LatLon]]

_CORRECT_RADIUS_M = FOOTPRINT_SIZE_M / 2  # any patch whose center is inside the footprint is correct
_KEY_GRID_SIZE = 3  # a key image has 3 x 3 patches
_TRUE_MAP = "before"


def compute_recalls(rankings: Sequence[Sequence[LatLon]], queries: Queries) -> Metrics:
    errors_m = [
        [math.hypot(*compute_offset_m(*truth, *position)) for position in ranking] or [math.inf]
        for ranking, (_, truth) in zip(rankings, queries, strict=True)
    ]
    return {
        "R@1, %": compute_percentage([row[0] <= _CORRECT_RADIUS_M for row in errors_m]),
        "R@5, %": compute_percentage([min(row[:5]) <= _CORRECT_RADIUS_M for row in errors_m]),
        "R@1 within 20 m, %": compute_percentage([row[0] <= MIN_FOUND_RADIUS_M for row in errors_m]),
    }


def split_into_patches(frame: Frame, grid_size: int = 1) -> list[QueryPatch]:
    """Rectify `frame` with its own attitude and height, and split it into `grid_size` x `grid_size` patches."""
    image = UndistortedImage(frame.image, np.full(frame.image.shape[:2], 255, np.uint8), frame.camera)
    ortho_image = Footprint(image, frame.attitude).rectify_image(
        frame.height_m, FOOTPRINT_SIZE_M / PATCH_SIDE_PX, grid_size * PATCH_SIDE_PX
    )
    grid, center = ortho_image.rgb.reshape(grid_size, PATCH_SIDE_PX, grid_size, PATCH_SIDE_PX, 3), (grid_size - 1) / 2
    return [
        QueryPatch(grid[row, :, column].copy(), EastNorth(column - center, center - row))
        for row, column in product(range(grid_size), repeat=2)
    ]


def measure_baseline(
    embedder: Embedder, maps: dict[str, Imagery], stride_m: float, queries: Queries, key_images: Queries
) -> Metrics:
    """Score single-patch retrieval on `queries`, and the density vote and map vote on `key_images`."""
    local_frames = {name: LocalFrame(*imagery.parts[0].centre) for name, imagery in maps.items()}
    patches = [
        patch
        for name, imagery in maps.items()
        for patch in extract_patches(name, imagery, local_frames[name], FOOTPRINT_SIZE_M, stride_m)
    ]
    full_database = PatchDatabase.from_patches(patches, embedder)
    database, local_frame = full_database.select_map(_TRUE_MAP), local_frames[_TRUE_MAP]

    def compute_errors_m(votes: Sequence[tuple[str, EastNorth]], frames: Queries) -> np.ndarray:
        truths = np.array([local_frame.to_east_north(truth) for _, truth in frames], complex)
        return np.abs(np.array([position for _, position in votes], complex) - truths)

    query_patches = [split_into_patches(frame)[0] for frame, _ in queries]
    rankings = [
        [local_frame.to_lat_lon(patch.center) for patch, _ in database.find_nearest(embedding, 5)]
        for embedding in embed_images(embedder, (patch.image for patch in query_patches))
    ]
    metrics = {"patches of the map": len(database.patches), "patches with padding": len(full_database.patches)}
    metrics |= compute_recalls(rankings, queries)
    results = retrieve_patches(database, embedder, query_patches)
    errors_m, corrected_errors_m = (
        compute_errors_m([vote_on_position([result], correct_offset) for result in results], queries)
        for correct_offset in (False, True)
    )
    metrics["R@1 within 20 m after offset correction, %"] = compute_percentage(corrected_errors_m <= MIN_FOUND_RADIUS_M)
    if (is_correct := errors_m <= _CORRECT_RADIUS_M).any():
        metrics["median error if correct, m"] = float(np.median(errors_m[is_correct]))
        metrics["median error if correct, after offset correction, m"] = float(
            np.median(corrected_errors_m[is_correct])
        )

    key_patches = [split_into_patches(frame, _KEY_GRID_SIZE) for frame, _ in key_images]
    results_by_key = [retrieve_patches(full_database, embedder, patches) for patches in key_patches]
    metrics["key images: correct map from one patch, %"] = compute_percentage(
        [result.patch.map_name == _TRUE_MAP for results in results_by_key for result in results]
    )
    metrics["key images: correct map after the map vote, %"] = compute_percentage(
        [vote_on_position(results)[0] == _TRUE_MAP for results in results_by_key]
    )
    results_by_key = [retrieve_patches(database, embedder, patches) for patches in key_patches]
    metrics["key images: correct position from one patch, %"] = compute_percentage(
        [
            compute_errors_m([vote_on_position([result])], [key_image])[0] <= _CORRECT_RADIUS_M
            for results, key_image in zip(results_by_key, key_images, strict=True)
            for result in results
        ]
    )
    for use_density_vote, correct_offset in product((False, True), repeat=2):
        votes = [vote_on_position(results, correct_offset, use_density_vote) for results in results_by_key]
        errors_m = compute_errors_m(votes, key_images)
        method = "density vote" if use_density_vote else "mean of patches"
        method += " with offset correction" if correct_offset else ""
        metrics[f"key images: correct position by {method}, %"] = compute_percentage(errors_m <= _CORRECT_RADIUS_M)
        metrics[f"key images: within 20 m by {method}, %"] = compute_percentage(errors_m <= MIN_FOUND_RADIUS_M)
        metrics[f"key images: median error by {method}, m"] = float(np.median(errors_m))
    return metrics


def measure_relocalizer(imagery: Imagery, settings: Settings, queries: Queries) -> Metrics:
    encoder, metrics = settings.model.load_encoder(), LocalizationMetrics()
    with TemporaryDirectory() as directory:
        build_index(imagery, encoder, index_path := Path(directory) / "index")
        with closing(Relocalizer(open_index(index_path, imagery, encoder), encoder, settings)) as relocalizer:
            rankings = [relocalizer.rank_positions(frame, 5) for frame, _ in queries]
            start_s = time.process_time()
            for frame, truth in queries:
                metrics.add_estimate(relocalizer.locate(frame), truth, FOOTPRINT_SIZE_M)
            cpu_ms = 1e3 * (time.process_time() - start_s) / len(queries)
    return compute_recalls(rankings, queries) | {
        "found, %": 100 * metrics.found_count / len(queries),
        "false fixes": metrics.false_fix_count,
        "CPU ms per frame": cpu_ms,
    }


def load_or_measure(cache_path: Path | None, cache_key: list[Any], measure_metrics: Callable[[], Metrics]) -> Metrics:
    """Return the metrics cached in `cache_path`, or measure and cache them. Reject a cache with another key."""
    if cache_path and cache_path.exists():
        try:
            cached = json.loads(read_text(cache_path, 1 << 20))
        except ValueError:
            cached = None
        if not isinstance(cached, dict) or cached.get("inputs") != cache_key:
            raise InputError(f"--cache {cache_path} has no baseline results for these options. Use another file.")
        return cached["figures"]
    metrics = measure_metrics()
    if cache_path:
        with write_file_atomically(cache_path) as temporary_path:
            temporary_path.write_text(json.dumps({"inputs": cache_key, "figures": metrics}, indent=1))
    return metrics


def print_table(title: str, metrics: Metrics) -> None:
    typer.echo(
        "\n" + format_table({"Method": title, "Metric": name, "Value": value} for name, value in metrics.items())
    )


def main(
    before: Path,
    after: Path,
    baseline: Annotated[str, typer.Option(help="densenet121, resnet50, a tuned file, or pooled.")] = "densenet121",
    pad: Annotated[list[Path] | None, typer.Option(help="A map of another site, for the map vote.")] = None,
    stride_m: Annotated[float, typer.Option(min=5, help="Spacing of the baseline's patches.")] = FOOTPRINT_SIZE_M / 5,
    count: Annotated[int, typer.Option(min=1, help="Number of frames. There is one key image for every five.")] = 200,
    cache: Annotated[Path | None, typer.Option(help="A file that caches the baseline's results.")] = None,
    run_relocalizer: Annotated[bool, typer.Option("--ours/--no-ours", help="Run the relocalizer.")] = True,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overrides: SettingOverrides = None,
) -> None:
    settings, rng = parse_settings(overrides), np.random.default_rng(seed)
    with ExitStack() as stack:
        paths = {_TRUE_MAP: before} | {f"pad {index}": path for index, path in enumerate(pad or ())}
        maps = {name: stack.enter_context(Imagery(path)) for name, path in paths.items()}
        scene_imagery = stack.enter_context(Imagery(after))

        def sample_queries(query_count: int, grid_size: int) -> Queries:
            side_m, side_px = grid_size * FOOTPRINT_SIZE_M, grid_size * PATCH_SIDE_PX
            frames = sample_nadir_views(scene_imagery, maps[_TRUE_MAP], query_count, rng, side_m, side_px)
            return [(perturb_sensor_values(frame, rng), truth) for frame, truth in frames]

        def run_baseline() -> Metrics:
            if baseline == "pooled":
                embedder = create_pooled_embedder(settings.model.load_encoder())
            else:
                embedder = Backbone.from_source(baseline, settings.model.device)
            key_images = sample_queries(math.ceil(count / 5), _KEY_GRID_SIZE)
            return measure_baseline(embedder, maps, stride_m, queries, key_images)

        queries = sample_queries(count, 1)
        typer.echo(f"{count} frames of {FOOTPRINT_SIZE_M:g} m; {describe_hardware()}")
        fingerprints = [imagery.fingerprint for imagery in (scene_imagery, *maps.values())]
        metrics = load_or_measure(cache, [baseline, stride_m, count, seed, *fingerprints], run_baseline)
        print_table(f"Retrieval baseline, with {Path(baseline).stem}", metrics)
        if run_relocalizer:
            print_table("Relocalizer", measure_relocalizer(maps[_TRUE_MAP], settings, queries))


if __name__ == "__main__":
    run_script(main)
