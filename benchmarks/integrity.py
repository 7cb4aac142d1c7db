"""Availability and covariance consistency of the tracker, on simulated flights with injected faults.

    python benchmarks/integrity.py SITE ... [--frames 20000]

A SITE is `generated`, or MAP[,SCENE[,METERS]]. The camera sees SCENE, another acquisition of the same area. METERS is
the misregistration of the two files on each axis, which counts as error of the ground truth. Each flight's map gets a
random offset with sigma errors.map_m, and its attitude a tilt bias of 3°. The seed determines the flight, so
`SITE --seed N --frames 100 --verbose` replays one.

About a quarter of the frames have a fault. Most flights have four short ones. Every fifth flight instead has one long
fault, of a kind whose error accumulates. The exit code is 1 if there is a false fix, if 0.3 % or more of the positions
are misleading, or if the availability is below 88 %.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import typer
from trials import run_script

from cmin_ros.cli.console import create_progress_bar
from cmin_ros.cli.options import SettingOverrides, parse_settings
from cmin_ros.errors import BadFrame, InputError
from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.faults import FAULTS
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.simulation.sensors import SensorNoise
from cmin_ros.tracking.estimate import Estimate
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.tracker import Tracker

_FLIGHT_FRAMES = 100
_FAULT_PERIOD_FRAMES = 25
_FAULT_DURATION_RANGE_FRAMES = 3, 8
_LONG_FAULT_PERIOD_FLIGHTS = 5
_LONG_FAULT_DURATION_FRAMES = 25
# The first frame of each long fault. An installation error is present from the start.
_LONG_FAULT_STARTS = {
    "frozen stream with noise": 25,
    "mount rotated by 180°": 0,
    "landing gear in fog": 25,
    "no pitch or roll": 0,
    "cloud layer": 25,
    "tilt bias step": 25,
    "rising ground": 25,
}
_SENSOR_NOISE = SensorNoise(tilt_bias_deg=3.0)
_MAX_MISLEADING_FRACTION, _MIN_AVAILABILITY = 0.003, 0.88
_NO_FAULT, _AFTER_FAULT = "no fault", "after a fault"
_RECOVERY_FRAMES = 4  # after a fault; they are scored separately
_WRONG_START_PERIOD_FLIGHTS = 10
_WRONG_START_ERROR_M = 200.0
_CAMERA = Camera.from_focal_length(480, 360, 375.0)  # the tracker would downscale a larger image to about this
_LANDSCAPE_SEED = 1_000_003  # training never uses this seed


class Site(NamedTuple):
    map_imagery: Imagery
    scene_imagery: Imagery
    truth_sigma_m: float


def schedule_faults(seed: int, rng: np.random.Generator) -> dict[range, str]:
    """Return the names of a flight's faults by range of frames. Consecutive seeds cycle through all faults."""
    cycle_index, flight_index = divmod(seed, _LONG_FAULT_PERIOD_FLIGHTS)
    if flight_index == _LONG_FAULT_PERIOD_FLIGHTS // 2:
        name, start = list(_LONG_FAULT_STARTS.items())[cycle_index % len(_LONG_FAULT_STARTS)]
        return {range(start, start + _LONG_FAULT_DURATION_FRAMES): name}
    starts, schedule = range(_FAULT_PERIOD_FRAMES // 2, _FLIGHT_FRAMES, _FAULT_PERIOD_FRAMES), {}
    for fault_index, start in enumerate(starts, seed * len(starts)):
        duration = rng.integers(*_FAULT_DURATION_RANGE_FRAMES, endpoint=True)
        schedule[range(start, start + duration)] = list(FAULTS)[fault_index % len(FAULTS)]
    return schedule


def run_flight(tracker: Tracker, site: Site, settings: Settings, seed: int) -> Iterator[tuple[str, Estimate, LatLon]]:
    """Yield the fault label, the estimate and the ground truth of each frame."""
    rng, labels = np.random.default_rng(seed), [_NO_FAULT] * _FLIGHT_FRAMES
    schedule = schedule_faults(seed, rng)
    for indices, name in schedule.items():
        labels[indices.start : indices.stop] = [name] * len(indices)
        labels[indices.stop : indices.stop + _RECOVERY_FRAMES] = [_AFTER_FAULT] * _RECOVERY_FRAMES
    map_offset = EastNorth(*rng.normal(0, settings.errors.map_m, 2))
    start_error = EastNorth(*rng.normal(0, settings.tracking.start_sigma_m, 2))
    if seed % _WRONG_START_PERIOD_FLIGHTS == _WRONG_START_PERIOD_FLIGHTS - 1:
        start_error = EastNorth(cmath.rect(_WRONG_START_ERROR_M, cmath.phase(start_error)))
        labels[: _FAULT_PERIOD_FRAMES // 2] = ["wrong start"] * (_FAULT_PERIOD_FRAMES // 2)
    frames = simulate(
        site.scene_imagery,
        _FLIGHT_FRAMES,
        height_m=rng.uniform(70, 130),
        speed_mps=rng.uniform(3, 15),
        rate_hz=rng.choice([1, 2, 5]),
        seed=seed,
        camera=_CAMERA,
        changed_share=0.1,
        noise=_SENSOR_NOISE,
        faults={indices: FAULTS[name] for indices, name in schedule.items()},
    )
    for index, (frame, truth) in enumerate(frames):
        if index == 0:
            position = LocalFrame(*truth).to_lat_lon(start_error)
            tracker.start(*(position if site.map_imagery.covers(*position) else site.map_imagery.parts[0].centre))
        try:
            estimate = tracker.update(frame)
        except BadFrame as error:
            estimate = Estimate("lost", reason=str(error))
        yield labels[index], estimate, LocalFrame(*truth).to_lat_lon(map_offset)


def open_site(argument: str, stack: ExitStack) -> Site:
    paths, truth_sigma_m = argument.split(","), 0.0
    if argument == "generated":
        paths = list(write_landscape(stack.enter_context(TemporaryDirectory()), 1000, seed=_LANDSCAPE_SEED))
    elif len(paths) > 2:
        truth_sigma_m = math.nan
        with suppress(ValueError):
            truth_sigma_m = float(paths.pop())
    if len(paths) > 2 or not 0 <= truth_sigma_m < math.inf:
        raise InputError(f"The site is {argument!r}; expected generated, MAP, MAP,SCENE or MAP,SCENE,METERS.")
    return Site(stack.enter_context(Imagery(paths[0])), stack.enter_context(Imagery(paths[-1])), truth_sigma_m)


def compute_misleading_fraction(metrics: LocalizationMetrics) -> float:
    """Return the fraction of the published positions that are misleading."""
    return metrics.misleading_count / max(len(metrics.errors_m), 1)


def format_row(name: str, metrics: LocalizationMetrics) -> str:
    errors_m, frame_count = metrics.errors_m, metrics.frame_count
    counts = (
        f"{metrics.availability:.1%} | {metrics.fix_count / frame_count:.1%} | {metrics.false_fix_count} | "
        f"{metrics.misleading_count} ({compute_misleading_fraction(metrics):.2%})"
    )
    errors = "| |"
    if errors_m:
        errors = f"{metrics.inside_95_fraction:.1%} | {np.median(errors_m):.1f} | {max(errors_m):.1f}"
    return f"| {name} | {frame_count} | {counts} | {errors} |"


def main(
    sites: list[str],
    frames: Annotated[int, typer.Option(min=_FLIGHT_FRAMES)] = 20_000,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the first flight.")] = 0,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print every frame, not only misleading ones.")] = False,
    overrides: SettingOverrides = None,
) -> None:
    settings, seeds = parse_settings(overrides), range(seed, seed + math.ceil(frames / _FLIGHT_FRAMES))
    encoder = settings.model.load_encoder()
    by_fault, by_site = defaultdict(LocalizationMetrics), defaultdict(LocalizationMetrics)
    total, total_exact = LocalizationMetrics(), LocalizationMetrics()
    with ExitStack() as stack, create_progress_bar() as progress_bar:
        opened_sites = [open_site(argument, stack) for argument in sites]
        progress_task = progress_bar.add_task("Tracking", total=len(seeds))
        for argument, site, site_seeds in zip(sites, opened_sites, np.array_split(seeds, len(sites)), strict=True):
            site_name = ",".join("/".join(Path(part).parts[-2:]) for part in argument.split(","))
            with closing(Tracker(site.map_imagery, encoder, settings)) as tracker:
                for flight_seed in site_seeds.tolist():
                    for index, (fault, estimate, truth) in enumerate(run_flight(tracker, site, settings, flight_seed)):
                        frame_metrics = LocalizationMetrics()
                        for metrics in (by_fault[fault], by_site[site_name], total):
                            metrics.truth_sigma_m = site.truth_sigma_m
                            metrics.add_estimate(estimate, truth)
                        for metrics in (frame_metrics, total_exact):
                            metrics.add_estimate(estimate, truth)
                        if frame_metrics.misleading_count or verbose:
                            prefix = "Misleading: " if frame_metrics.misleading_count else ""
                            prefix = "False fix: " if frame_metrics.false_fix_count else prefix
                            error = f", error {frame_metrics.errors_m[0]:.1f} m" if estimate.position else ""
                            typer.echo(
                                f"{prefix}{argument} --seed {flight_seed}, frame {index}, {fault}: {estimate}{error}"
                            )
                    progress_bar.advance(progress_task)
    typer.echo(
        "| Group | Frames | Availability | Fixes | False fixes | Misleading | Inside 95 % | Median, m | Maximum, m |"
    )
    typer.echo("|---" * 9 + "|")
    totals = {"All": total, "All, with the ground truth taken as exact": total_exact}
    for name, metrics in [*sorted(by_fault.items()), *by_site.items(), *totals.items()]:
        typer.echo(format_row(name, metrics))
    faulty_count = sum(by_fault[name].frame_count for name in by_fault.keys() - {_NO_FAULT, _AFTER_FAULT})
    typer.echo(f"\n{faulty_count / total.frame_count:.1%} of the frames have a fault.")
    has_passed = (
        not total_exact.false_fix_count
        and compute_misleading_fraction(total) < _MAX_MISLEADING_FRACTION
        and total.availability >= _MIN_AVAILABILITY
    )
    raise typer.Exit(int(not has_passed))


if __name__ == "__main__":
    run_script(main)
