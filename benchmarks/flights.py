"""One real flight through the tracker, the single-frame localizer and the relocalizer, on its map and on wrong maps.

    python benchmarks/flights.py FLIGHT --map MAP [--trial track --trial locate ...] [--foreign OTHER_MAP]

The flight needs lat and lon. The tracker gets only the first, and has a relocalizer as in `cmin track`. The
single-frame localizer gets each one with a random offset of up to one footprint size.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import rasterio
import typer
from markdown_tables import Row, format_table
from scipy.special import logit
from trials import run_script, summarize_metrics

from cmin_ros.cli.options import SettingOverrides, parse_node_settings
from cmin_ros.common.hardware import describe_hardware
from cmin_ros.evaluation.datasets.samples import perturb_lat_lon
from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.evaluation.replay import Estimator, ReplayResult, compute_footprint_size_m, replay_frames
from cmin_ros.flights.folder import Flight
from cmin_ros.flights.record import FrameRecord
from cmin_ros.geometry.attitude import rotate_about_vertical
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.maps.imagery import Imagery
from cmin_ros.model.encoder import Encoder
from cmin_ros.pipeline.session import LocalizationSession
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.relocalization.build import open_cached_index
from cmin_ros.relocalization.lazy import LazyRelocalizer
from cmin_ros.relocalization.relocalizer import Relocalizer
from cmin_ros.sensors.gnss import InitialPosition
from cmin_ros.tracking.single_frame import SingleFrameLocalizer
from cmin_ros.tracking.tracker import Tracker

TRIALS = (
    "track",
    "track-mirrored",
    "locate",
    "locate-mirrored",
    "relocalize",
    "relocalize-no-yaw",
    "kidnap",
    "lost-mirrored",
)

_TRUTH_SIGMA_M = 3.0  # per axis, of the logged GNSS; the errors of the map and the attitude are the tracker's to cover
_GAP_PATH_LENGTH_M = 500  # of the part of the flight that a kidnapping removes
_MIN_GAP_DISPLACEMENT_M = 200
_TIMEOUT_FRAMES = 15  # after the gap
_LOST_FRAME_INTERVAL_S = 10.0


def write_mirrored_map(map_path: Path, output_path: Path) -> Path:
    """Write a copy flipped east to west, which has the same extent and contains no correct match."""
    with rasterio.open(map_path) as source:
        profile = source.profile | {"driver": "GTiff", "compress": None, "photometric": "rgb"}
        with rasterio.open(output_path, "w", **profile) as destination:
            destination.write(source.read()[..., ::-1])
    return output_path


def summarize_results(results: Iterator[ReplayResult]) -> Row:
    metrics, latencies_ms, max_confidence = LocalizationMetrics(_TRUTH_SIGMA_M), [], 0.0
    for result in results:
        metrics.add_estimate(result.estimate, result.record.truth, compute_footprint_size_m(result.frame))
        latencies_ms.append(result.latency_ms)
        max_confidence = max(max_confidence, result.estimate.confidence)
    log_odds = {} if metrics.fix_count else {"Maximum log-odds": logit(max_confidence)}
    return {
        **summarize_metrics(metrics),
        **log_odds,
        "Median ms": np.median(latencies_ms),
        "Mean ms": np.mean(latencies_ms),
    }


def select_sparse_records(records: list[FrameRecord]) -> list[FrameRecord]:
    """Return the first record of each `_LOST_FRAME_INTERVAL_S`."""
    intervals = [(record.time_s - records[0].time_s) // _LOST_FRAME_INTERVAL_S for record in records]
    return [records[index] for index in np.unique(intervals, return_index=True)[1]]


def select_gaps(records: list[FrameRecord], count: int) -> list[tuple[int, int]]:
    """Return up to `count` evenly spaced gaps, each as the indices of the frames just before and just after it."""
    positions = np.array([compute_offset_m(*records[0].truth, *record.truth) for record in records])
    path_lengths_m = np.append(0, np.linalg.norm(np.diff(positions, axis=0), axis=1).cumsum())
    gaps = [
        (before, after)
        for before, after in enumerate(np.searchsorted(path_lengths_m, path_lengths_m + _GAP_PATH_LENGTH_M))
        if after < len(records) - 5 and np.hypot(*positions[after] - positions[before]) >= _MIN_GAP_DISPLACEMENT_M
    ]
    return [gaps[round(index)] for index in np.linspace(0, len(gaps) - 1, min(count, len(gaps)))]


def measure_kidnapping(
    records: list[FrameRecord],
    count: int,
    imagery: Imagery,
    encoder: Encoder,
    settings: NodeSettings,
    relocalizer: Relocalizer,
) -> Row:
    """Count the frames to the next fix after each gap, with the node's timing. The first frame after the gap is 1."""
    metrics, recovery_frame_counts = LocalizationMetrics(_TRUTH_SIGMA_M), []
    for before, after in select_gaps(records, count):
        tracked_records, kinds = records[max(before - 4, 0) : before + 1], []
        with closing(LocalizationSession(imagery, encoder, settings, relocalizer)) as session:
            session.set_initial_position(InitialPosition(*tracked_records[0].truth), "parameter")
            for result in replay_frames(
                [*tracked_records, *records[after : after + _TIMEOUT_FRAMES]],
                lambda _, frame, session=session: session.process_frame(frame),
            ):
                metrics.add_estimate(result.estimate, result.record.truth, compute_footprint_size_m(result.frame))
                kinds.append(result.estimate.kind)
                if kinds[len(tracked_records) :].count("fix") == 3:
                    break
        kinds_after_gap = kinds[len(tracked_records) :]
        recovery_frame_counts.append(kinds_after_gap.index("fix") + 1 if "fix" in kinds_after_gap else np.inf)
    return {"Frames to the next fix": ", ".join(map(str, recovery_frame_counts)), **summarize_metrics(metrics)}


def main(
    flight: Path,
    map_path: Annotated[Path, typer.Option("--map")],
    trials: Annotated[list[str] | None, typer.Option("--trial", help=f"{', '.join(TRIALS)}. Default: all.")] = None,
    foreign: Annotated[list[Path] | None, typer.Option(help="Also relocalize on this map of another site.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Use every nth frame, except in track and kidnap trials.")] = 1,
    kidnaps: Annotated[int, typer.Option(help="Number of gaps in the kidnap trial.")] = 10,
    overrides: SettingOverrides = None,
) -> None:
    settings, records, rng = parse_node_settings(overrides, None), Flight(flight).shots, np.random.default_rng(0)
    encoder = settings.model.load_encoder()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))

        @cache
        def open_map(trial: str) -> Imagery:
            if trial.endswith("-mirrored"):
                return stack.enter_context(Imagery(write_mirrored_map(map_path, directory / f"{trial}.tif")))
            return stack.enter_context(Imagery(foreign if trial == "foreign" else map_path))

        def create_relocalizer(trial: str) -> Relocalizer:
            index = open_cached_index(open_map(trial), encoder)
            return stack.enter_context(closing(Relocalizer(index, encoder, settings)))

        def create_estimator(trial: str) -> Estimator:
            if trial in ("track", "lost-mirrored"):
                relocalizer = (
                    create_relocalizer(trial)
                    if trial != "track"
                    else LazyRelocalizer(lambda: create_relocalizer(trial))
                )
                start_settings = settings.model_copy(update={"start": records[0].truth})
                session = LocalizationSession(open_map(trial), encoder, start_settings, relocalizer)
                return stack.enter_context(closing(session)).replay_frame
            if trial == "track-mirrored":
                tracker = stack.enter_context(closing(Tracker(open_map(trial), encoder, settings)))
                tracker.start(*records[0].truth)
                return lambda _, frame: tracker.update(frame)
            if trial.startswith("locate"):
                localizer = stack.enter_context(closing(SingleFrameLocalizer(open_map(trial), encoder, settings)))
                return lambda record, frame: localizer.locate(
                    frame, perturb_lat_lon(record.truth, compute_footprint_size_m(frame), (int(rng.integers(1 << 30)),))
                )
            relocalizer = create_relocalizer(trial)
            if trial == "foreign":  # sequentially, so that weak hypotheses can accumulate log-odds
                return lambda _, frame: relocalizer.update(frame).estimate
            if trial == "relocalize":
                return lambda _, frame: relocalizer.locate(frame)
            return lambda _, frame: relocalizer.locate(
                replace(
                    frame, attitude=rotate_about_vertical(frame.attitude, rng.uniform(0, 2 * np.pi)), has_heading=False
                )
            )

        typer.echo(f"{flight.name} on {map_path.name}; {describe_hardware()}\n")
        rows = []
        for trial in [*(trials or TRIALS), *(["foreign"] if foreign else [])]:
            if trial == "kidnap":
                relocalizer = create_relocalizer(trial)
                summary = measure_kidnapping(records, kidnaps, open_map(trial), encoder, settings, relocalizer)
            else:
                selected = records if trial.startswith("track") else records[::every]
                selected = select_sparse_records(records) if trial == "lost-mirrored" else selected
                summary = summarize_results(replay_frames(selected, create_estimator(trial)))
            rows.append({"Trial": trial, **summary})
        typer.echo(format_table(rows))


if __name__ == "__main__":
    run_script(main)
