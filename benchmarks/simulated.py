"""Tracker accuracy on simulated flights, where the ground truth is exact.

python benchmarks/simulated.py MAP [--case exact --case noisy ...]
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from markdown_tables import format_table
from trials import run_script

from cmin_ros.cli.options import SettingOverrides, parse_settings
from cmin_ros.evaluation.localization_metrics import CHI_SQUARED_95, LocalizationMetrics
from cmin_ros.geometry.local import LocalFrame, compute_major_axis_sigma
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.maps.terrain import Terrain
from cmin_ros.simulation.faults import FAULTS
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.landscape.dem import write_synthetic_dem
from cmin_ros.simulation.sensors import EXACT
from cmin_ros.tracking.estimate import Estimate
from cmin_ros.tracking.tracker import Tracker

_DEFAULT_OPTIONS = {"rate_hz": 1, "changed_share": 0.15}
_VELOCITY_CONVERGENCE_S = 2.0  # at the start of a flight; excluded from the velocity metrics
_WATER_FRAMES = range(40, 160)  # 60 s at 2 Hz

# The options of `simulate`, and the frame fields that are withheld from the tracker, by case name.
CASES = {
    "exact": ({"noise": EXACT}, ()),
    "noisy": ({}, ()),
    "25m": ({"height_m": 25, "speed_mps": 6}, ()),
    "300m": ({"height_m": 300}, ()),
    "30Hz": ({"rate_hz": 30}, ()),
    "3s": ({"rate_hz": 1 / 3}, ()),
    "no-attitude": ({}, ("attitude",)),
    "no-height": ({}, ("height_m",)),
    "neither": ({"height_m": 160}, ("attitude", "height_m")),
    "velocity": ({"height_m": 120, "rate_hz": 5, "frame_count": 200}, ()),
    "water-vio": (
        {
            "rate_hz": 2,
            "frame_count": _WATER_FRAMES.stop + 10,
            "vio_drift_fraction": 0.02,
            "faults": {_WATER_FRAMES: FAULTS["water"]},
        },
        (),
    ),
}

FlightResults = Sequence[tuple[Estimate, LatLon]]  # with the ground truth of each frame


def format_velocity_metrics(flights: Sequence[FlightResults], rate_hz: float) -> str:
    """Compare the estimated velocity with the central difference of the true positions."""
    errors_mps, sigmas_mps, squared_distances = [], [], []
    for results in flights:
        truths = [truth for _, truth in results]
        velocities = np.gradient(LocalFrame(*truths[0]).to_meters(*np.transpose(truths)), 1 / rate_hz, axis=0)
        for index in range(round(_VELOCITY_CONVERGENCE_S * rate_hz), len(results) - 1):
            position = results[index][0].position
            if position and position.velocity is not None and position.velocity_covariance is not None:
                error = position.velocity - velocities[index]
                errors_mps.append(np.linalg.norm(error))
                sigmas_mps.append(compute_major_axis_sigma(position.velocity_covariance))
                squared_distances.append(error @ np.linalg.solve(position.velocity_covariance, error))
    if not errors_mps:
        return "no velocity estimate"
    rms_error_mps = np.sqrt(np.mean(np.square(errors_mps)))
    return (
        f"velocity error {np.median(errors_mps):.2f} m/s median, {rms_error_mps:.2f} m/s RMS; "
        f"sigma {np.median(sigmas_mps):.2f} m/s median, {max(sigmas_mps):.2f} m/s maximum; "
        f"{np.mean(np.array(squared_distances) <= CHI_SQUARED_95):.1%} inside their 95 % ellipse"
    )


def format_water_metrics(flights: Sequence[FlightResults]) -> str:
    """Score the frames over water, and give the number of each flight's first fix after the shore, counted from 1."""
    metrics, first_fix_numbers = LocalizationMetrics(), []
    for results in flights:
        for index in _WATER_FRAMES:
            metrics.add_estimate(*results[index])
        kinds = [estimate.kind for estimate, _ in results[_WATER_FRAMES.stop :]]
        first_fix_numbers.append(str(kinds.index("fix") + 1) if "fix" in kinds else "none")
    return f"over water, {metrics}; first fix after the shore at frame {', '.join(first_fix_numbers)}"


def main(
    map_path: Path,
    cases: Annotated[list[str] | None, typer.Option("--case", help=f"{', '.join(CASES)}. Default: all.")] = None,
    flight_count: Annotated[int, typer.Option("--flights", min=1, help="Flights per case, each with its seed.")] = 3,
    frame_count: Annotated[
        int, typer.Option("--frames", min=1, help="Frames per flight, unless the case sets them.")
    ] = 60,
    relief_m: Annotated[float, typer.Option(min=0, help="Height of synthetic hills. The tracker gets their DEM.")] = 0,
    overrides: SettingOverrides = None,
) -> None:
    """Score each case twice: as is, and with a random map offset of sigma errors.map_m in each flight."""
    with ExitStack() as stack:
        imagery, terrain, overrides = stack.enter_context(Imagery(map_path)), None, overrides or []
        if relief_m:
            dem = write_synthetic_dem(Path(stack.enter_context(TemporaryDirectory())) / "dem.tif", imagery, relief_m)
            terrain, overrides = Terrain(dem), [*overrides, f"terrain.dem={dem}", "terrain.height_above=sea"]
        settings = parse_settings(overrides)
        tracker = stack.enter_context(closing(Tracker(imagery, settings.model.load_encoder(), settings)))
        rows = []
        for case in cases or CASES:
            options, withheld_fields = CASES[case]
            options = _DEFAULT_OPTIONS | {"frame_count": frame_count} | options
            metrics, offset_metrics = LocalizationMetrics(), LocalizationMetrics()
            flights: list[list[tuple[Estimate, LatLon]]] = [[] for _ in range(flight_count)]
            for seed in range(flight_count):
                map_offset = EastNorth(*np.random.default_rng(seed).normal(0, settings.errors.map_m, 2))
                flight = simulate(imagery, seed=seed, terrain=terrain, **options)
                for index, (frame, truth) in enumerate(flight):
                    if index == 0:
                        tracker.start(*truth)
                    estimate = tracker.update(replace(frame, **dict.fromkeys(withheld_fields)))
                    flights[seed].append((estimate, truth))
                    metrics.add_estimate(estimate, truth)
                    offset_metrics.add_estimate(estimate, LocalFrame(*truth).to_lat_lon(map_offset))
            suffix = f" ({offset_metrics.inside_95_fraction:.1%} with the map offset)" if metrics.errors_m else ""
            rows.append({"Case": case, "Result": f"{metrics}{suffix}"})
            if case == "velocity":
                rows.append({"Case": case, "Result": format_velocity_metrics(flights, options["rate_hz"])})
            elif case == "water-vio":
                rows.append({"Case": case, "Result": format_water_metrics(flights)})
        typer.echo(format_table(rows))


if __name__ == "__main__":
    run_script(main)
