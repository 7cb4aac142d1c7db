"""Our matcher against baseline matchers on single real frames, with the same priors and search windows.

    python benchmarks/single_frames.py FLIGHTS MAPS --matcher ours --matcher sift

FLIGHTS contains arroio_flight1, fengyuan, ortholoc and ariel_low. MAPS contains joplin_before.tif and
joplin_after.tif.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from markdown_tables import format_table
from trials import MAX_YAW_ERROR_DEG, perturb_sensor_values, run_script, sample_nadir_views

from cmin_ros.cli.options import SettingOverrides, parse_settings
from cmin_ros.common.hardware import describe_hardware
from cmin_ros.common.timing import StageTimer
from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.matchers import MATCHER_FACTORIES
from cmin_ros.evaluation.datasets.flight import make_flight_task
from cmin_ros.evaluation.datasets.samples import LocalizationTask
from cmin_ros.evaluation.heads import create_task_search
from cmin_ros.evaluation.localization_metrics import LocalizationMetrics, compute_found_radius_m
from cmin_ros.evaluation.replay import compute_footprint_size_m
from cmin_ros.flights.folder import Flight
from cmin_ros.flights.record import FrameRecord
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery, MapWindow
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.estimate import Estimate
from cmin_ros.tracking.preprocessing import FramePreprocessor
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import SingleFrameLocalizer

# Returns the best position, and the estimate that would be published if the method has an acceptance test.
Method = Callable[[LocalizationTask], tuple[LatLon | None, Estimate | None]]

MATCHER_NAMES = "ours", *MATCHER_FACTORIES

_MAX_CASES_PER_SITE = 60
_COUNT_COLUMNS = "Frames", "Top-1 correct", "Found", "False fixes", "Accepted mirrored", "Accepted adjacent"
_TIME_COLUMNS = "Median ms", "CPU ms"
_ADJACENT_OFFSET_FOOTPRINTS = 1.7  # from the ground truth to a prior whose search region excludes it


@dataclass(frozen=True)
class Case:
    group: str  # "whole", "hard" or "low"
    site: str
    map_path: Path
    load_frame: Callable[[], Frame]
    truth: LatLon


class MirroredImagery(Imagery):
    """Imagery flipped east to west, about the central meridian of the local frame that it is read in."""

    def read(self, frame: LocalFrame, west: float, north: float, mpp: float, width: int, height: int) -> MapWindow:
        window = super().read(frame, -west - width * mpp, north, mpp, width, height)
        return MapWindow(*(np.ascontiguousarray(array[:, ::-1]) for array in window))


def mirror_task(task: LocalizationTask, imagery: MirroredImagery) -> LocalizationTask:
    """Return `task` with the same map window flipped, so that it contains no correct match."""
    lat, lon = task.prior
    return replace(task, imagery=imagery, prior=LatLon(lat, 2 * LocalFrame.from_rounded_origin(lat, lon).lon - lon))


def load_whole_frame(record: FrameRecord) -> Frame:
    return record.load(full_resolution=True)


def load_center_crop(record: FrameRecord) -> Frame:
    """Load the central quarter of the frame's area."""
    frame = load_whole_frame(record)
    camera, left, top = frame.camera, frame.camera.width // 4, frame.camera.height // 4
    image = np.ascontiguousarray(frame.image[top:-top, left:-left])
    camera = replace(camera, width=image.shape[1], height=image.shape[0], cx=camera.cx - left, cy=camera.cy - top)
    return replace(frame, image=image, camera=camera)


def generate_flight_cases(
    group: str, flight: Path, map_name: str, load_frame: Callable[[FrameRecord], Frame], max_count: int
) -> Iterator[Case]:
    """Yield evenly spaced cases from the frames that have a ground truth and a heading."""
    records = [record for record in Flight(flight).shots if record.truth and record.row.yaw_deg is not None]
    for index in np.linspace(0, len(records) - 1, min(max_count, len(records))).round().astype(int):
        yield Case(group, flight.name, flight / map_name, partial(load_frame, records[index]), records[index].truth)


def generate_cases(flights: Path, maps: Path, seed: int, max_count: int = _MAX_CASES_PER_SITE) -> Iterator[Case]:
    for group, site, map_name, load_frame in (
        ("whole", "arroio_flight1", "map.tif", load_whole_frame),
        ("whole", "fengyuan", "map.tif", load_whole_frame),
        ("whole", "ortholoc", "map.tif", load_whole_frame),
        ("hard", "arroio_flight1", "map_2014-03.tif", load_center_crop),
        ("hard", "fengyuan", "map.tif", load_center_crop),
    ):
        yield from generate_flight_cases(group, flights / site, map_name, load_frame, max_count)
    with Imagery(maps / "joplin_after.tif") as after, Imagery(maps / "joplin_before.tif") as before:
        for frame, truth in sample_nadir_views(after, before, max_count, np.random.default_rng(seed)):
            yield Case("hard", "joplin", maps / "joplin_before.tif", partial(replace, frame), truth)
    yield from generate_flight_cases("low", flights / "ariel_low", "map.tif", load_whole_frame, max_count)


def create_method(name: str, settings: Settings) -> Method:
    return create_our_method(settings) if name == "ours" else create_baseline_method(name, settings)


def create_our_method(settings: Settings) -> Method:
    encoder = settings.model.load_encoder()
    get_localizer = lru_cache(2)(lambda imagery: SingleFrameLocalizer(imagery, encoder, settings))

    def locate_task(task: LocalizationTask) -> tuple[LatLon | None, Estimate]:
        result = get_localizer(task.imagery).match_frame(task.frame, task.prior)
        return result.lat_lon, result.estimate

    return locate_task


def create_baseline_method(name: str, settings: Settings) -> Method:
    matcher, preprocessor = MATCHER_FACTORIES[name](), FramePreprocessor(settings.terrain)

    def locate_task(task: LocalizationTask) -> tuple[LatLon | None, None]:
        search = create_task_search(task, preprocessor, settings)
        position = matcher(task.frame, task.imagery, search, StageTimer())
        return None if position is None else search.local_frame.to_lat_lon(position - settings.errors.map_offset), None

    return locate_task


def measure_method(
    method: Method,
    indexed_cases: list[tuple[int, Case]],
    max_yaw_error_deg: float,
    seed: int,
    has_negatives: bool = True,
) -> dict[str, dict[str, float]]:
    """Return counts and median times for each group, and for each site in it. A case's index seeds its errors."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    times_ms = defaultdict(list)
    with ExitStack() as stack:
        open_map = cache(lambda imagery_type, path: stack.enter_context(imagery_type(path)))
        for index, case in indexed_cases:
            frame = case.load_frame()
            footprint_size_m = compute_footprint_size_m(frame)
            task = make_flight_task(frame, open_map(Imagery, case.map_path), case.truth, (seed, index))
            rng = np.random.default_rng((seed, index, 1))
            task = replace(task, frame=perturb_sensor_values(frame, rng, max_yaw_error_deg))

            start_s = np.array([time.perf_counter(), time.process_time()])
            position, estimate = method(task)
            wall_and_cpu_ms = ((time.perf_counter(), time.process_time()) - start_s) * 1e3

            local_frame = LocalFrame.from_rounded_origin(*task.prior)
            truth, radius_m = local_frame.to_east_north(case.truth), compute_found_radius_m(footprint_size_m)
            outcome = [1, position is not None and abs(local_frame.to_east_north(position) - truth) <= radius_m]
            if estimate:
                (metrics := LocalizationMetrics()).add_estimate(estimate, case.truth, footprint_size_m)
                adjacent = local_frame.to_lat_lon(truth + _ADJACENT_OFFSET_FOOTPRINTS * footprint_size_m * 1j**index)
                negatives = mirror_task(task, open_map(MirroredImagery, case.map_path)), replace(task, prior=adjacent)
                outcome += [metrics.found_count, metrics.false_fix_count]
                outcome += [method(negative)[1].kind == "fix" for negative in negatives if has_negatives]
            for key in (case.group, f"{case.group}: {case.site}"):
                counts[key].update(dict(zip(_COUNT_COLUMNS, map(int, outcome), strict=False)))
                times_ms[key].append(wall_and_cpu_ms)
    return {
        key: dict(counts[key]) | dict(zip(_TIME_COLUMNS, np.median(times_ms[key], axis=0), strict=True))
        for key in counts
    }


def main(
    flights: Path,
    maps: Path,
    matchers: Annotated[
        list[str] | None, typer.Option("--matcher", help=f"{', '.join(MATCHER_NAMES)}. Default: all.")
    ] = None,
    yaw_deg: Annotated[float, typer.Option(min=0, max=180, help="Maximum added yaw error.")] = MAX_YAW_ERROR_DEG,
    every: Annotated[int, typer.Option(min=1, help="Use every nth case. Each keeps its prior and its errors.")] = 1,
    groups: Annotated[list[str] | None, typer.Option("--group", help="whole, hard or low. Default: all.")] = None,
    negatives: Annotated[bool, typer.Option(help="Also search two windows that contain no match.")] = True,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overrides: SettingOverrides = None,
) -> None:
    settings = parse_settings(overrides)
    if unknown := set(matchers or ()) - set(MATCHER_NAMES):
        raise InputError(f"--matcher is {unknown.pop()!r}; expected one of {', '.join(MATCHER_NAMES)}.")
    cases = enumerate(generate_cases(flights, maps, seed))
    indexed_cases, rows = [item for item in cases if not groups or item[1].group in groups][::every], []
    typer.echo(f"{describe_hardware()}; yaw ±{yaw_deg:g}°\n")
    for name in matchers or MATCHER_NAMES:
        try:
            method = create_method(name, settings)
        except ImportError as error:
            typer.echo(f"Skipped {name}: {error}.", err=True)
            continue
        results = measure_method(method, indexed_cases, yaw_deg, seed, negatives)
        rows += [{"Cases": key, "Matcher": name, **row} for key, row in results.items()]
    typer.echo(format_table(rows))


if __name__ == "__main__":
    run_script(main)
