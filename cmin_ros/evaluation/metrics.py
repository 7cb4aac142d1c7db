"""The papers' dataset metrics: RDS and MA@K for localization in a window, R@1-Q and R@1-K for retrieval."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cmin_ros.errors import BadFrame, InputError
from cmin_ros.evaluation.baselines.retrieval.database import MapPatch, PatchDatabase, embed_images
from cmin_ros.evaluation.baselines.retrieval.embedding import Embedder
from cmin_ros.evaluation.baselines.retrieval.method import QueryPatch, retrieve_patches, vote_on_position
from cmin_ros.evaluation.datasets.mtgl import MtglLocation
from cmin_ros.evaluation.datasets.samples import LocalizationTask, Sample
from cmin_ros.evaluation.heads import Prediction
from cmin_ros.evaluation.localization_metrics import FALSE_FIX_ERROR_M, MA_THRESHOLDS_M
from cmin_ros.evaluation.summary import EvaluationResult
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.sensors.image_files import read_image

_log = logging.getLogger(__name__)


def compute_rds(offset_m: Sequence[float] | np.ndarray, window_size_m: Sequence[float]) -> float:
    """Return the relative distance score, 0 to 100, of an (east, north) error in a window of (width, height)."""
    return 100 * math.exp(-10 * math.sqrt(np.mean(np.square(np.divide(offset_m, window_size_m)))))


def evaluate_localization(
    samples: Iterable[Sample], predict_position: Callable[[LocalizationTask], Prediction | None]
) -> EvaluationResult:
    """Score the prediction for each sample. No prediction counts as a failure; an unreadable sample is skipped."""
    rows: list[dict[str, Any]] = []
    skipped_count = 0
    for sample in samples:
        try:
            with sample.open() as (task, truth):
                prediction = predict_position(task)
        except InputError as error:
            _log.warning("Skipped %s. %s", sample.name, error)
            skipped_count += 1
            continue
        rows.append({"name": sample.name, "rds": 0.0})
        if prediction:
            rows[-1] |= _compute_errors(truth, prediction.lat_lon) | {
                "rds": compute_rds(compute_offset_m(*truth, *prediction.lat_lon), task.window_size_m),
                "accepted": prediction.is_accepted,
            }
    if not rows:
        raise InputError(f"No sample can be scored: of {skipped_count} listed, none is readable.")
    errors_m = np.array([row.get("error_m", math.inf) for row in rows])
    metrics = {"RDS": float(np.mean([row["rds"] for row in rows]))}
    metrics |= {f"MA@{threshold_m}": compute_percentage(errors_m < threshold_m) for threshold_m in MA_THRESHOLDS_M}
    if any(row.get("accepted") is not None for row in rows):
        is_accepted = np.array([bool(row.get("accepted")) for row in rows])
        metrics |= {
            "accepted": compute_percentage(is_accepted),
            "accepted, over 50 m off": compute_percentage(is_accepted & (errors_m > FALSE_FIX_ERROR_M)),
        }
    return EvaluationResult(metrics | _summarize_errors(rows), rows, skipped_count)


def evaluate_retrieval(
    locations: Sequence[MtglLocation], embedder: Embedder, progress: Callable[[Sequence[Any]], Iterable[Any]] = iter
) -> EvaluationResult:
    """Retrieve each location's key image from the patches of all locations. An unreadable patch is skipped."""
    skipped_paths: list[Path] = []
    patches: list[MapPatch] = []

    def read_patches(centers: dict[Path, EastNorth]) -> Iterator[tuple[Path, EastNorth, np.ndarray]]:
        for path, center in centers.items():
            try:
                yield path, center, _read_pixels(path)
            except BadFrame as error:
                _log.warning("Skipped a patch. %s", error)
                skipped_paths.append(path)

    def read_support_images() -> Iterator[np.ndarray]:
        for location in progress(locations):
            for path, center, image in read_patches(location.support_centers):
                patches.append(MapPatch(location.name, center, 1.0, partial(_read_pixels, path)))
                yield image

    database = PatchDatabase(patches, embed_images(embedder, read_support_images()))
    rows: list[dict[str, Any]] = []
    for location in progress(locations):
        if not (queries := [QueryPatch(image, center) for _, center, image in read_patches(location.query_centers)]):
            continue
        results = retrieve_patches(database, embedder, queries)
        # If the two grids are offset by half a patch, all the patches with the maximum overlap are correct.
        correct_count = sum(
            result.patch.map_name == location.name and max(abs(result.center.east), abs(result.center.north)) <= 0.5
            for result in results
        )
        map_name, center = vote_on_position(results)
        rows.append({"name": location.name, "map": map_name, "patches": len(results), "patches_right": correct_count})
        if map_name == location.name and location.bounds:
            rows[-1] |= _compute_errors(location.to_lat_lon(EastNorth()), location.to_lat_lon(center))
    if not rows:
        raise InputError("No key image can be scored: none of the query patches is readable.")
    metrics = {
        "R@1-Q": 100 * sum(row["patches_right"] for row in rows) / sum(row["patches"] for row in rows),
        "R@1-K": compute_percentage([row["map"] == row["name"] for row in rows]),
    }
    return EvaluationResult(metrics | _summarize_errors(rows), rows, len(skipped_paths))


def compute_percentage(mask: Sequence[bool] | np.ndarray) -> float:
    return 100 * float(np.mean(mask))


def _read_pixels(path: Path) -> np.ndarray:
    return read_image(path)[0]


def _compute_errors(truth: LatLon, predicted: LatLon) -> dict[str, float]:
    return {
        "error_m": math.hypot(*compute_offset_m(*truth, *predicted)),
        "lat_error_deg": math.remainder(predicted.lat - truth.lat, 360),
        "lon_error_deg": math.remainder(predicted.lon - truth.lon, 360),
    }


def _summarize_errors(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Return the median and mean absolute errors over the rows that have a prediction."""
    errors = np.abs([[row["error_m"], row["lat_error_deg"], row["lon_error_deg"]] for row in rows if "error_m" in row])
    if not len(errors):
        return {}
    names = "mean error, m", "mean latitude error, deg", "mean longitude error, deg"
    return {"median error, m": float(np.median(errors[:, 0]))} | dict(zip(names, errors.mean(0).tolist(), strict=True))
