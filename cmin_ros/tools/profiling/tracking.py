"""Frame-to-fix latency of the tracker by stage, and of baseline matchers on the same frames."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from rich.progress import Progress

from cmin_ros.common.timing import StageTimer
from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.matchers import MAP_STAGE, MATCHER_FACTORIES, BaselineMatcher
from cmin_ros.evaluation.datasets.samples import perturb_lat_lon
from cmin_ros.evaluation.localization_metrics import compute_found_radius_m
from cmin_ros.evaluation.replay import ReplayResult, compute_footprint_size_m
from cmin_ros.flights.record import FrameRecord
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.geometry.position import LatLon
from cmin_ros.geometry.rectify import Footprint, UndistortedImage
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.search_region import MIN_RADIUS_FOOTPRINTS, SearchRegion
from cmin_ros.tools.profiling import ResultTable

_log = logging.getLogger(__name__)

_STAGES = "rectify", "encode", "odometry", "map", "correlate", "refine", "verify", "filter"
_POSE_RANGE = 0.06  # radians of heading, and log height: about the tracker's range once its biases have converged

_TimedPosition = tuple[LatLon | None, float]  # and the latency in ms


def summarize_latencies(latencies_ms: Sequence[float]) -> dict[str, float]:
    return {
        "median ms": float(np.median(latencies_ms)),
        "mean ms": float(np.mean(latencies_ms)),
        "p99 ms": float(np.percentile(latencies_ms, 99)),
    }


def summarize_stages(results: Sequence[ReplayResult]) -> ResultTable:
    """Return the latency of each stage, over the frames that follow a frame with a position."""
    tracked = [result for previous, result in pairwise(results) if previous.estimate.position and result.frame]
    if not tracked:
        raise InputError(f"None of the {len(results)} frames follows a fix, so there is nothing to time.")
    return {
        stage: summarize_latencies([result.estimate.stage_ms.get(stage, 0.0) for result in tracked])
        for stage in _STAGES
    } | {"frame to fix": summarize_latencies([result.latency_ms for result in tracked])}


def compare_matchers(results: Sequence[ReplayResult], imagery: Imagery, progress_bar: Progress) -> ResultTable:
    """Return the found count and the latency of the tracker, SIFT and XFeat.

    The comparison favors the baselines: they get the tracker's narrowest search and its estimates of heading and
    height, and their time excludes feature extraction on the map.
    """
    results = [
        result
        for result in results
        if result.frame and result.frame.attitude and result.frame.height_m and result.record.truth
    ]
    if not results:
        raise InputError("The peers suite needs frames with lat, lon, attitude and height; the flight has none.")
    fixes = [
        (result.estimate.position.lat_lon, result.latency_ms)
        if result.estimate.position and result.estimate.kind == "fix"
        else (None, result.latency_ms)
        for result in results
    ]
    rows = {"cmin": _score_positions(results, fixes)}
    for name in ("sift", "xfeat"):
        try:
            matcher = MATCHER_FACTORIES[name]()
        except ImportError as error:
            _log.warning("Skipped the %s baseline: %s.", name, error)
        else:
            indexed_results = enumerate(progress_bar.track(results, description=name))
            positions = [_run_baseline(matcher, result, imagery, index) for index, result in indexed_results]
            rows[name] = _score_positions(results, positions)
    return rows


def _run_baseline(matcher: BaselineMatcher, result: ReplayResult, imagery: Imagery, seed: int) -> _TimedPosition:
    assert isinstance(result.record, FrameRecord)
    frame, truth = result.record.load(full_resolution=True), result.record.truth
    if pose := result.estimate.position:
        frame = replace(frame, attitude=pose.attitude, height_m=pose.height_m)
    assert truth and frame.attitude and frame.height_m
    local_frame = LocalFrame.from_rounded_origin(*truth)
    center = local_frame.to_east_north(perturb_lat_lon(truth, compute_footprint_size_m(frame) / 10, (seed,)))
    timer = StageTimer()
    search = SearchRegion(
        local_frame,
        center,
        Footprint(UndistortedImage.from_image(frame.image, frame.camera), frame.attitude),
        frame.height_m,
        heading_range=_POSE_RANGE,
        log_height_range=_POSE_RANGE,
        radius_limits_footprints=(MIN_RADIUS_FOOTPRINTS, MIN_RADIUS_FOOTPRINTS),
    )
    position = matcher(frame, imagery, search, timer)
    timer.record_stage("match")
    latency_ms = sum(timer.durations_ms.values()) - timer.durations_ms[MAP_STAGE]
    return None if position is None else local_frame.to_lat_lon(position), latency_ms


def _score_positions(results: Sequence[ReplayResult], positions: Sequence[_TimedPosition]) -> dict[str, float]:
    found_count = sum(
        math.hypot(*compute_offset_m(*result.record.truth, *position))
        <= compute_found_radius_m(compute_footprint_size_m(result.frame))
        for result, (position, _) in zip(results, positions, strict=True)
        if position and result.record.truth
    )
    return {"frames": len(results), "found": found_count} | summarize_latencies([ms for _, ms in positions])
